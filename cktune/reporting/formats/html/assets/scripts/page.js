// Starts the page: the theme, the operators' sections, the summary's links and the address.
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

for (const link of document.querySelectorAll("a[data-size]")) {
  const section = sections[link.dataset.section];
  const size = section.sizes[link.dataset.size];
  link.href = addressOf(section, size);
  // Following a link to the present address changes nothing, so the browser would not tell.
  link.addEventListener("click", () => link.hash === location.hash && openAddress(sections));
  const copy = link.closest("tr").querySelector(".copy");
  copy?.addEventListener("click", () => copyFlags(winnerOf(size), copy, copy.nextElementSibling));
}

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
