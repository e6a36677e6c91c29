// Draws a plot when it is in view and out of date.
const MOST_MARKED_POINTS = 60;
const SYMBOLS = ["circle", "square", "triangle-up", "diamond", "triangle-down"];

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Returns the colour of the series with this index: the theme's, and then hues that lie far apart.
const seriesColour = (index) =>
  colour("series").split(" ")[index] ?? `hsl(${Math.round(index * 137.5) % 360}, 60%, 50%)`;

// Escapes text for a label. Plotly reads a subset of HTML in every label.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const hoverText = (time, whose, lines) =>
  [`<b>${microseconds(time)} µs</b>, ${plain(whose)}`, ...lines.map(plain)].join("<br>");

// Returns a log axis with ticks at 1, 2 and 5, or at whole decades where those would crowd.
function logAxis(values) {
  const positive = values.filter((value) => value > 0);
  const decades = Math.log10(most(positive) / least(positive));
  return { type: "log", dtick: decades > 2.5 ? 1 : "D2", tickformat: "~r" };
}

// Returns an axis of times. It is logarithmic only where they lie far apart.
const timeAxis = (values) => ({ title: "µs", ...(most(values) > 5 * least(values) && logAxis(values)) });

function emptyPlot(text) {
  const note = { text, xref: "paper", yref: "paper", x: 0.5, y: 0.5, showarrow: false };
  return { traces: [], x: { visible: false }, y: { visible: false }, annotations: [note] };
}

// Returns a trace that has a key of its own in the legend.
function keyed({ name, color, symbol, size, dash, ...trace }) {
  const style = symbol
    ? { mode: "markers", marker: { color, symbol, size } }
    : { mode: "lines", line: { color, dash } };
  return { ...trace, ...style, name: plain(name), keys: [{ name, color, symbol, dash }] };
}

function layoutOf({ x, y, annotations }) {
  // On a touch screen a swipe must scroll the page, so there is no zooming.
  const fixedrange = navigator.maxTouchPoints > 0;
  const axis = ({ title, ...settings }) => ({
    title: { text: title, standoff: 8 },
    gridcolor: colour("rule"), zeroline: false, automargin: true, fixedrange, ...settings,
  });
  return {
    xaxis: axis(x),
    yaxis: axis(y),
    annotations,
    dragmode: fixedrange ? false : "zoom",
    font: { color: colour("text"), family: "system-ui, sans-serif" },
    paper_bgcolor: colour("panel"),
    plot_bgcolor: colour("panel"),
    margin: { l: 48, r: 16, t: 8, b: 44 },
    showlegend: false,
    hovermode: "closest",
  };
}

// A plot, with its caption and legend. `data-drawn` marks it while it is up to date,
// and the page while all plots in view are.
class Plot {
  static all = new Map();
  static observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) Plot.all.get(target).inView = isIntersecting;
    Plot.drawSoon();
  });

  static drawSoon() {
    delete document.documentElement.dataset.drawn;
    clearTimeout(Plot.timer);
    // One plot at a time, so that the browser paints and takes input between them.
    Plot.timer = setTimeout(() => {
      const due = [...Plot.all.values()].find((plot) => plot.inView && !plot.drawn);
      if (!due) return void (document.documentElement.dataset.drawn = "");
      due.draw();
      Plot.drawSoon();
    });
  }

  // `describe` returns the traces, the axes `x` and `y`, and perhaps a `subject` for the caption and the
  // legend's `keys`. A trace is shown while all of its own `keys` are.
  constructor(figure, describe) {
    Object.assign(this, { figure, describe, target: figure.querySelector(".plot"), chosen: new Map() });
    Plot.all.set(figure, this);
  }

  isShown = (key) => this.chosen.get(key.name) ?? !key.hidden;

  get drawn() {
    return "drawn" in this.target.dataset;
  }

  invalidate() {
    delete this.target.dataset.drawn;
    if (this.inView) Plot.drawSoon();
  }

  draw() {
    if (!window.Plotly) document.body.append(element("script", document.getElementById("plotly").textContent));
    const { traces, subject = "", keys = traces.flatMap((trace) => trace.keys ?? []), ...axes } = this.describe();
    this.drawLegend(keys, subject);
    const shown = traces.filter((trace) => (trace.keys ?? []).every(this.isShown));
    const layout = { ...layoutOf(axes), width: this.target.clientWidth, height: this.target.clientHeight };
    Plotly.react(this.target, shown, layout, { displayModeBar: false });
    this.target.dataset.drawn = "";
  }

  // Draws the legend ahead of the plot, so that the figure can be as tall as it needs and still never move.
  showWholeLegend({ keys, subject }) {
    this.figure.classList.add("whole-legend");
    this.drawLegend(keys, subject);
  }

  drawLegend(keys, subject) {
    this.figure.querySelector(".subject").textContent = subject;
    const legend = this.figure.querySelector(".legend");
    const focused = [...legend.children].indexOf(document.activeElement);
    const toggle = (name, shown) => {
      this.chosen.set(name, shown);
      this.draw();
    };
    legend.replaceChildren(...legendButtons(keys, this.isShown, toggle));
    legend.children[focused]?.focus({ preventScroll: true });
  }
}
