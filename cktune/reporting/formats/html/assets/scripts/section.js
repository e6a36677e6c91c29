// One operator's section: its plots, and the table and explanation of the size that is picked.
const MOST_SIZES_AT_FIRST = 200;

class OperatorSection {
  // `changed` is called with this section whenever the reader changes its view.
  constructor(root, { place, speed, sizes }, changed) {
    Object.assign(this, { root, place, sizes });
    this.table = new ConfigTable(root, () => changed(this));
    this.picker = root.querySelector("select.size");
    this.listSizes();
    this.picker.addEventListener("change", () => {
      this.show(sizes[this.picker.selectedIndex], { ...this.table.view, page: "" });
      changed(this);
    });
    const plot = (name, describe) => new Plot(root.querySelector(`[data-figure="${name}"]`), describe);
    const speeds = plot("speed", () => speedPlot(speed, sizes));
    const shapes = distinct(speed.lines.map((line) => line.shape)).length;
    if (shapes && shapes <= MOST_SHAPES_AT_FIRST) speeds.showWholeLegend(speedLegend(speed));
    plot("roofline", () => rooflinePlot(sizes));
    this.sizePlots = [
      plot("heat", () => heatPlot(this.size, this.rows)),
      plot("spread", () => spreadPlot(this.size, this.rows)),
    ];
  }

  // Thousands of options are slow to lay out, so a long list waits until the picker is in view.
  listSizes() {
    const fill = () => {
      this.picker.replaceChildren();
      for (const size of this.sizes) this.picker.append(element("option", titleOf(size)));
      this.picker.selectedIndex = this.sizes.indexOf(this.size);
    };
    if (this.sizes.length <= MOST_SIZES_AT_FIRST) return fill();
    const observer = new IntersectionObserver((entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      fill();
    });
    // An empty picker would be lower than a full one.
    this.picker.append(element("option", "…"));
    observer.observe(this.picker);
  }

  // The largest size says the most about a kernel; a small one mostly times the launch.
  get largest() {
    const workOf = ({ providers }) => most(Object.values(providers).map((study) => study.flops || study.bytes));
    const work = this.sizes.map(workOf);
    return this.sizes[work.indexOf(most(work))];
  }

  show(size, view) {
    if (size !== this.size) {
      this.size = size;
      this.rows = rowsOf(size);
      this.picker.selectedIndex = this.sizes.indexOf(size);
      this.root.querySelector(".why").replaceChildren(...explanation(size).map((text) => element("li", text)));
      this.root.querySelector(".ranking .subject").textContent = titleOf(size);
      for (const plot of this.sizePlots) plot.invalidate();
    }
    this.table.show(this.rows, view);
  }
}

function explanation({ why, verdict, tally }) {
  if (!why) return [tally];
  const effects = why.effects.map((effect) => effect.join(" "));
  return [
    verdict,
    `Limit: ${why.limit}; ${why.evidence}.`,
    effects.length && `Share of the variance in time: ${effects.join(", ")}.`,
    ...why.hints.map((hint) => DATA.hints[hint]),
    tally,
  ].filter(Boolean);
}
