// "Speed against size": the lines that speed_lines.py made. Colour tells the shape; dash and marker tell the source.
const MOST_SHAPES_AT_FIRST = 24;
const MOST_LINES_WITH_BASELINES = 6;
const MOST_TICKS = 8;

// Returns those of the sorted values whose labels have room on a log axis. The first and last always do.
function spacedTicks(values) {
  const last = values.at(-1);
  const gap = (last / values[0]) ** (1 / (MOST_TICKS + 0.5));
  const ticks = [];
  for (const value of values.slice(0, -1)) {
    if (!ticks.length || (value >= ticks.at(-1) * gap && value * gap <= last)) ticks.push(value);
  }
  return [...ticks, last];
}

// Returns the legend's `keys` and the caption's `subject`, and the keys by kind.
function speedLegend({ lines }) {
  const shapeNames = distinct(lines.map((line) => line.shape));
  const single = shapeNames.length === 1;
  const shapes = new Map(shapeNames.map((name, index) => [
    name, { name, color: seriesColour(index), dash: "solid", hidden: index >= MOST_SHAPES_AT_FIRST },
  ]));
  const dashes = Object.keys(DASHES);
  const sources = new Map(distinct(lines.map((line) => line.source)).sort().map((name, index) => [name, {
    name,
    color: single ? seriesColour(index) : colour("text"),
    dash: dashes[index % dashes.length],
    symbol: SYMBOLS[index % SYMBOLS.length],
  }]));
  const baselines = lines.filter((line) => line.baseline).length;
  const baselineKey = {
    name: "baselines",
    color: colour("quiet"),
    symbol: "circle-open",
    hidden: lines.length - baselines > MOST_LINES_WITH_BASELINES,
  };
  const keys = [...sources.values(), ...(baselines ? [baselineKey] : []), ...(single ? [] : shapes.values())];
  const subject = `Each provider's best time${single && shapeNames[0] ? ` at ${shapeNames[0]}` : ""}.`;
  return { keys, subject, shapes, sources, baselineKey };
}

function speedPlot({ across, lines }, sizes) {
  if (!lines.length) return emptyPlot("No config was timed.");
  const { keys, subject, shapes, sources, baselineKey } = speedLegend({ lines });
  const traces = lines.map(({ baseline, points, ...line }) => {
    const [shape, source] = [shapes.get(line.shape), sources.get(line.source)];
    const { color } = shapes.size === 1 ? source : shape;
    const whose = `${source.name}${baseline ? ", baseline" : ""}`;
    return {
      name: plain(`${shape.name}, ${whose}`),
      keys: baseline ? [shape, source, baselineKey] : [shape, source],
      x: points.map(([x]) => x),
      y: points.map(([, time]) => time),
      text: points.map(([, time, size]) => hoverText(time, whose, sizes[size].label.split(" "))),
      hoverinfo: "text",
      mode: points.length > MOST_MARKED_POINTS ? "lines" : "lines+markers",
      opacity: baseline ? 0.6 : 1,
      line: { color, dash: source.dash, width: baseline ? 1 : 2 },
      marker: { color, symbol: source.symbol + (baseline ? "-open" : ""), size: baseline ? 10 : 7 },
    };
  });
  const ticks = spacedTicks(distinct(traces.flatMap((trace) => trace.x)).sort(naturally));
  return {
    traces,
    subject,
    keys,
    x: { title: plain(across), type: "log", tickvals: ticks, ticktext: ticks.map(String) },
    y: { rangemode: "tozero", ...timeAxis(traces.flatMap((trace) => trace.y)) },
  };
}
