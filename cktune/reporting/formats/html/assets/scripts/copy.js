// Copies a config as the flags of `cktune run`.
const shellWord = (word) => (/^[\w=.:+/@%-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const flagsOf = (row) => row.settings().map((setting) => `-P ${shellWord(setting)}`).join(" ");

const copyButton = () => button("Copy -P", "copy");

// Shows the flags in `code` and copies them. If the browser forbids that, it selects them for the reader.
async function copyFlags(row, pressed, code) {
  code.textContent = flagsOf(row);
  code.classList.add("flags");
  try {
    await navigator.clipboard.writeText(code.textContent);
    pressed.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code);
    pressed.textContent = "Selected";
  }
  pressed.addEventListener("blur", () => (pressed.textContent = "Copy -P"), { once: true });
}
