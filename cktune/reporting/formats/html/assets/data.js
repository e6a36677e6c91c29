// Unpacks what data.py packed, and holds the few helpers that the other scripts share.
const DATA = JSON.parse(document.getElementById("data").textContent);

function unpackRow(size, index) {
  const [configIndex, stateIndex, resourcesIndex, time, low, high] = size.rows[index];
  const [namesIndex, ...values] = DATA.configs[configIndex];
  const [provider, status, marks, reason] = DATA.states[stateIndex];
  return {
    provider, status, marks, reason, time, low, high,
    config: new Map(DATA.names[namesIndex].map((name, position) => [name, values[position]])),
    resources: DATA.resources[resourcesIndex] ?? {},
    // Ranked rows come first, in order.
    rank: status === "ok" ? index + 1 : undefined,
    gain: size.baselineUs[provider] / time || undefined,
  };
}

const rowsOf = (size) => size.rows.map((_, index) => unpackRow(size, index));
const winnerOf = (size) => (size.why ? unpackRow(size, 0) : undefined);
const gbps = (size, time) => (time && size.bytes / time / 1e3) || undefined;
const tflops = (size, time) => (time && size.flops / time / 1e6) || undefined;

const figure = (value) => (value >= 99.95 ? value.toFixed(0) : value.toPrecision(3));
const microseconds = (time) => time.toFixed(time < 100 ? 2 : time < 10000 ? 1 : 0);
const percent = (share) => `${(100 * share).toFixed(0)}%`;
const naturally = (a, b) =>
  typeof a === "number" && typeof b === "number" ? a - b : String(a).localeCompare(String(b));

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// Escapes text for a label. Plotly reads a subset of HTML in every label.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function element(tag, text, className) {
  return Object.assign(document.createElement(tag), { textContent: text ?? "", className: className ?? "" });
}

function drawPlot(target, { traces, x, y, annotations }) {
  const axis = ({ title, ...settings }) => ({
    title: { text: title, standoff: 8 }, gridcolor: colour("rule"), zeroline: false, automargin: true, ...settings,
  });
  const layout = {
    xaxis: axis(x),
    yaxis: axis(y),
    annotations,
    font: { color: colour("text"), family: "system-ui, sans-serif" },
    paper_bgcolor: colour("panel"),
    plot_bgcolor: colour("panel"),
    margin: { l: 56, r: 16, t: 30, b: 44 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: "closest",
  };
  return Plotly.react(target, traces, layout, { displayModeBar: false, responsive: true });
}

// Returns a log axis with ticks at 1, 2 and 5, or at whole decades where those would crowd.
function logAxis(values) {
  const positive = values.filter((value) => value > 0);
  const decades = Math.log10(Math.max(...positive) / Math.min(...positive));
  return { type: "log", dtick: decades > 3 ? 1 : "D2", tickformat: "~r" };
}

function emptyPlot(text) {
  const note = { text, xref: "paper", yref: "paper", x: 0.5, y: 0.5, showarrow: false };
  return { traces: [], x: { visible: false }, y: { visible: false }, annotations: [note] };
}
