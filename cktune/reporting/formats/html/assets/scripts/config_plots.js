// The plots of one size's configs.
const SLOWEST_SHADE = 3;
const MOST_LABELLED_CELLS = 150;

const describe = (row) => hoverText(row.time, row.provider, row.settings());

function heatPlot(size, rows) {
  const [across, down] = (size.why?.effects ?? []).map(([name]) => name);
  const winner = rows[0];
  if (!size.why) return emptyPlot("No config is valid.");
  if (across === undefined) return emptyPlot(`No parameter varies among<br>the valid ${plain(winner.provider)} configs.`);
  const ranked = rows.filter((row) => row.rank && row.time && row.provider === winner.provider);
  const valuesOf = (name) => distinct(ranked.map((row) => row.value(name))).sort(naturally);
  const [xs, ys] = [valuesOf(across), valuesOf(down)];
  const best = ys.map(() => xs.map(() => undefined));
  for (const row of ranked) {
    best[ys.indexOf(row.value(down))][xs.indexOf(row.value(across))] ??= row;
  }
  const cells = (read) => best.map((line) => line.map((row) => (row ? read(row) : null)));
  const slowdown = (row) => row.time / winner.time;
  const slowest = Math.min(Math.max(most(cells(slowdown).flat()), 1.05), SLOWEST_SHADE);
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
    text: cells((row) => (row === winner ? "★ winner" : times(slowdown(row)))).map((line) =>
      line.map((text) => text ?? ""),
    ),
    texttemplate: xs.length * ys.length <= MOST_LABELLED_CELLS ? "%{text}" : "",
    hovertext: cells(describe),
    hoverinfo: "text",
    hoverongaps: false,
    xgap: 2,
    ygap: 2,
  };
  const subject = `Each cell's best ${winner.provider} time over the winner's, at ${titleOf(size)}.`;
  return { traces: [heat], subject, x: axis(across, xs), y: axis(down, ys) };
}

// Limits the markers: many thousands would be slow to draw and add nothing to the curve.
const MOST_MARKERS = 1000;

function spreadPlot(size, rows) {
  const timed = rows.filter((row) => row.time).sort((a, b) => a.time - b.time);
  if (!timed.length) return emptyPlot("No config was timed.");
  const stride = Math.ceil(timed.length / MOST_MARKERS);
  const series = (name, color, symbol, markerSize, belongs) => {
    const places = [...timed.keys()].filter((place) => belongs(timed[place], place));
    return keyed({
      name, color, symbol,
      size: markerSize,
      x: places.map((place) => place + 1),
      y: places.map((place) => timed[place].time),
      text: places.map((place) => describe(timed[place])),
      hoverinfo: "text",
    });
  };
  const drawn = (place) => place % stride === 0 || place === timed.length - 1;
  const providers = Object.keys(size.providers);
  const ranked = (provider, index) => {
    // The series' first two colours are the winner's and the baseline's.
    const [name, color] = providers.length > 1 ? [provider, seriesColour(index + 2)] : ["ranked", colour("others")];
    return series(name, color, "circle", 5, (row, place) => row.rank && row.provider === provider && drawn(place));
  };
  const traces = [
    ...providers.map(ranked),
    series("wrong on edge inputs", colour("edge"), "x", 7, (row, place) => !row.rank && drawn(place)),
    series("tied", colour("winner"), "circle-open", 7, (row, place) => row.marks.includes("=") && drawn(place)),
    series("winner", colour("winner"), "star", 14, (row) => row.rank === 1),
    series("baseline", colour("baseline"), "diamond", 11, (row) => row.marks.includes("b")),
  ];
  return {
    traces: traces.filter((trace) => trace.x.length),
    subject: `At ${titleOf(size)}.`,
    x: { title: "configs, fastest first", dtick: timed.length < 10 ? 1 : undefined },
    y: timeAxis([timed[0].time, timed.at(-1).time]),
  };
}
