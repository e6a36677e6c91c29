// Starts the page: the theme, the operators' sections, the summary and the address.
function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  for (const plot of Plot.all.values()) plot.invalidate();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
document.getElementById("theme").addEventListener("click", () => {
  setTheme(document.documentElement.dataset.theme !== "dark");
});

const sections = DATA.sections.map((sizes, index) => {
  const data = { sizes, place: DATA.places[index], speed: DATA.speeds[index] };
  return new OperatorSection(document.getElementById(`section-${index}`), data, remember);
});
for (const section of sections) section.show(section.largest, {});

startSummary(sections);
addEventListener("hashchange", () => openAddress(sections));
openAddress(sections);

// Plotly's text comes after this script, so plots wait for the end of the file.
document.addEventListener("DOMContentLoaded", () => {
  const resizes = new ResizeObserver((entries) => entries.forEach(({ target }) => Plot.all.get(target).invalidate()));
  for (const figure of Plot.all.keys()) {
    Plot.observer.observe(figure);
    resizes.observe(figure);
  }
  addEventListener("beforeprint", () => Plot.all.forEach((plot) => plot.drawn || plot.draw()));
});
