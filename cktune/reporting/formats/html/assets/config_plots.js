// The plots of one size's configs.
const SLOWEST_SHADE = 3;
const MOST_LABELLED_CELLS = 150;

function describe(row) {
  const settings = [...row.config].map(([name, value]) => plain(`${name}=${value}`));
  return [`<b>${microseconds(row.time)} µs</b>, ${plain(row.provider)}`, ...settings].join("<br>");
}

function heatPlot(size, rows) {
  const [across, down] = (size.why?.effects ?? []).map(([name]) => name);
  if (across === undefined) return emptyPlot("No parameter varies among the valid configs.");
  const winner = rows[0];
  const ranked = rows.filter((row) => row.rank && row.time && row.provider === winner.provider);
  const valuesOf = (name) => [...new Set(ranked.map((row) => row.config.get(name)))].sort(naturally);
  const [xs, ys] = [valuesOf(across), valuesOf(down)];
  const best = ys.map(() => xs.map(() => undefined));
  for (const row of ranked) {
    best[ys.indexOf(row.config.get(down))][xs.indexOf(row.config.get(across))] ??= row;
  }
  const cells = (read) => best.map((line) => line.map((row) => (row ? read(row) : null)));
  const slowdown = (row) => row.time / winner.time;
  const slowest = Math.min(Math.max(...cells(slowdown).flat(), 1.05), SLOWEST_SHADE);
  const axis = (name, values) => ({
    title: plain(name ?? ""),
    tickvals: values.map((_, index) => index),
    ticktext: values.map((value) => plain(value ?? "")),
    showgrid: false,
  });
  const heat = {
    type: "heatmap",
    z: cells(slowdown),
    zmin: 1,
    zmax: slowest,
    colorscale: "Cividis",
    reversescale: true,
    colorbar: { thickness: 10, outlinewidth: 0, ticksuffix: "x" },
    text: cells((row) => (row === winner ? "★ winner" : `${slowdown(row).toFixed(2)}x`)).map((line) =>
      line.map((text) => text ?? ""),
    ),
    texttemplate: xs.length * ys.length <= MOST_LABELLED_CELLS ? "%{text}" : "",
    hovertext: cells(describe),
    hoverinfo: "text",
    hoverongaps: false,
    xgap: 2,
    ygap: 2,
  };
  return { traces: [heat], x: axis(across, xs), y: axis(down, ys) };
}

// Limits the markers: many thousands would be slow to draw and add nothing to the curve.
const MOST_MARKERS = 1000;

function spreadPlot(rows) {
  const timed = rows.filter((row) => row.time).sort((a, b) => a.time - b.time);
  if (!timed.length) return emptyPlot("No config was timed.");
  const stride = Math.ceil(timed.length / MOST_MARKERS);
  const series = (name, shade, symbol, markerSize, belongs) => {
    const places = [...timed.keys()].filter((place) => belongs(timed[place], place));
    return {
      name,
      mode: "markers",
      x: places.map((place) => place + 1),
      y: places.map((place) => timed[place].time),
      text: places.map((place) => describe(timed[place])),
      hoverinfo: "text",
      marker: { color: colour(shade), symbol, size: markerSize },
    };
  };
  const drawn = (place) => place % stride === 0 || place === timed.length - 1;
  const traces = [
    series("ranked", "others", "circle", 5, (row, place) => row.rank && drawn(place)),
    series("wrong on edge inputs", "edge", "x", 7, (row, place) => !row.rank && drawn(place)),
    series("tied", "winner", "circle-open", 7, (row, place) => row.marks.includes("=") && drawn(place)),
    series("winner", "winner", "star", 14, (row) => row.rank === 1),
    series("baseline", "baseline", "diamond", 11, (row) => row.marks.includes("b")),
  ];
  const wide = timed.at(-1).time > 5 * timed[0].time;
  return {
    traces: traces.filter((trace) => trace.x.length),
    x: { title: "configs", dtick: timed.length < 10 ? 1 : undefined },
    y: { title: "µs", ...(wide && logAxis([timed[0].time, timed.at(-1).time])) },
  };
}
