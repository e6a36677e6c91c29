// Sets up the operator sections, the summary's links and the theme switch.
class OperatorSection {
  constructor(section, sizes) {
    this.section = section;
    this.sizes = sizes;
    this.table = new ConfigTable(section);
    this.picker = section.querySelector("select.size");
    this.picker.append(...sizes.map((size) => element("option", size.label)));
    this.picker.addEventListener("change", () => this.pick(this.picker.selectedIndex));
    // Start at the largest size, which says the most about a kernel; a small one mostly times the launch.
    const work = sizes.map((size) => size.flops || size.bytes);
    this.select(work.indexOf(Math.max(...work)));
  }

  select(index) {
    this.picker.selectedIndex = index;
    this.size = this.sizes[index];
    this.rows = rowsOf(this.size);
    this.section.querySelector(".why").replaceChildren(...reasons(this.size).map((text) => element("li", text)));
    this.table.show(this.size, this.rows);
  }

  pick(index) {
    this.select(index);
    this.drawSize();
  }

  plot(name, description) {
    return drawPlot(this.section.querySelector(`[data-plot="${name}"]`), description);
  }

  drawSize() {
    return Promise.all([this.plot("heat", heatPlot(this.size, this.rows)), this.plot("spread", spreadPlot(this.rows))]);
  }

  async draw() {
    await this.plot("speed", speedPlot(this.sizes));
    await this.plot("roofline", rooflinePlot(this.sizes));
    await this.drawSize();
  }
}

function reasons({ why, tally }) {
  if (!why) return [tally];
  const effects = why.effects.slice(0, 4).map(([name, share]) => `${name} ${percent(share)}`);
  return [
    `Limit: ${why.limit}; ${why.evidence}.`,
    ...(effects.length ? [`Share of the variance in time: ${effects.join(", ")}.`] : []),
    ...why.hints,
    tally,
  ];
}

const sections = DATA.sections.map(
  (sizes, index) => new OperatorSection(document.getElementById(`section-${index}`), sizes),
);

async function setTheme(dark) {
  const state = document.documentElement.dataset;
  state.theme = dark ? "dark" : "light";
  delete state.drawn;
  for (const section of sections) {
    // Lets the browser paint and take input between sections.
    await new Promise((resume) => setTimeout(resume));
    await section.draw();
  }
  state.drawn = "";
}

document.getElementById("summary").addEventListener("click", (event) => {
  const link = event.target.closest("a[data-size]");
  if (link) sections.find(({ section }) => link.hash === `#${section.id}`).pick(Number(link.dataset.size));
});
document.getElementById("theme").addEventListener("click", () => {
  setTheme(document.documentElement.dataset.theme !== "dark");
});
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
document.documentElement.dataset.theme = prefersDark.matches ? "dark" : "light";
document.addEventListener("DOMContentLoaded", () => setTheme(prefersDark.matches));
