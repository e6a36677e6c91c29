// A plot's legend. It is HTML, so that it wraps on a narrow screen and works from the keyboard.
const GLYPHS = {
  circle: "●", square: "■", "triangle-up": "▲", diamond: "◆", "triangle-down": "▼",
  star: "★", x: "✕", "circle-open": "○",
};
const DASHES = { solid: "", dash: "7 4", dot: "2 3", dashdot: "7 3 2 3" };

function swatch({ color, dash, symbol }) {
  const shape = (tag, attributes, text = "") => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return Object.assign(made, { textContent: text });
  };
  const svg = shape("svg", { "aria-hidden": true });
  const line = { d: "M0 6H30", stroke: color, "stroke-width": 2, "stroke-dasharray": DASHES[dash] };
  if (dash) svg.append(shape("path", line));
  if (symbol) svg.append(shape("text", { x: 15, y: 10, fill: color, "text-anchor": "middle" }, GLYPHS[symbol]));
  return svg;
}

// Returns a button for each key. Pressing one calls `toggle` with its name and whether it is now shown.
function legendButtons(keys, isShown, toggle) {
  return keys.map((key) => {
    const entry = button();
    entry.append(swatch(key), element("span", key.name));
    entry.ariaPressed = isShown(key);
    entry.addEventListener("click", () => toggle(key.name, entry.ariaPressed !== "true"));
    return entry;
  });
}
