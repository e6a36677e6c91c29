// Copies a config as the flags of `cktune run`.
const shellWord = (word) => (/^[\w=.:+/@%-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
// -P splits at commas and spaces, except within double quotes.
const needsQuotes = (value) => /[\s,=]/.test(value);
const oneValue = (value) => (needsQuotes(value) ? `"${value}"` : value);
const flagsOf = (row) => row.names.map((name) => `-P ${shellWord(`${name}=${oneValue(row.value(name))}`)}`).join(" ");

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
