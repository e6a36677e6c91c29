// The plots that span an operator's sizes.
const MOST_TICKS = 16;
const CROWD = 60;

// Returns the scale of the speed axis: TFLOP/s, or GB/s for an operator that only moves data.
function scaleFor(sizes) {
  const computing = sizes.every((size) => size.flops > 0);
  const memoryLimit = (size) => (computing ? (size.copyGbps * size.flops) / size.bytes / 1e3 : size.copyGbps);
  return {
    computing,
    unit: computing ? "TFLOP/s" : "GB/s",
    speed: computing ? tflops : gbps,
    limit: (size) => Math.min(memoryLimit(size), (computing && size.peakTflops) || Infinity) || undefined,
  };
}

function winnersAndBaselines(sizes, scale, x, mode) {
  const winners = sizes.map(winnerOf);
  const series = (name, symbol, times) => ({
    name, x, mode,
    y: sizes.map((size, index) => scale.speed(size, times[index])),
    text: sizes.map((size, index) => {
      const speed = scale.speed(size, times[index]);
      return speed && `${plain(size.label)}<br>${microseconds(times[index])} µs, ${figure(speed)} ${scale.unit}`;
    }),
    hoverinfo: "text+name",
    line: { color: colour(name), dash: name === "winner" ? "solid" : "dot" },
    marker: { color: colour(name), symbol, size: sizes.length > CROWD ? 4 : 9 },
  });
  return [
    series("baseline", "diamond", sizes.map((size, index) => size.baselineUs[winners[index]?.provider])),
    series("winner", "circle", winners.map((winner) => winner?.time)),
  ];
}

function limitLine(name, x, y) {
  return { name, x, y, mode: "lines", hoverinfo: "y+name", line: { color: colour("quiet"), dash: "dash" } };
}

function speedPlot(all) {
  const scale = scaleFor(all);
  const sizes = [...all].sort((a, b) => a.flops - b.flops || a.bytes - b.bytes);
  const x = sizes.map((_, index) => index);
  const ticks = x.filter((index) => index % Math.ceil(sizes.length / MOST_TICKS) === 0);
  // Each size's limit is a step as wide as its slot, so that a single size still shows one.
  const limit = limitLine(
    scale.computing ? "limit: copy bandwidth or nominal peak" : "limit: measured copy bandwidth",
    x.flatMap((index) => [index - 0.5, index + 0.5]),
    sizes.flatMap((size) => [scale.limit(size), scale.limit(size)]),
  );
  return {
    traces: [...winnersAndBaselines(sizes, scale, x, sizes.length > CROWD ? "lines" : "lines+markers"), limit],
    x: {
      title: "size, least work first",
      tickvals: ticks,
      ticktext: ticks.map((index) => plain(sizes[index].tick)),
      showgrid: false,
    },
    y: { title: scale.unit, rangemode: "tozero" },
  };
}

// Returns the roofline plot. For an operator that only moves data, the slope of the roof is the launch
// overhead and its flat part is the bandwidth.
function rooflinePlot(all) {
  const sizes = all.filter((size) => size.why && size.bytes > 0);
  if (!sizes.length) return emptyPlot("No config is valid.");
  const scale = scaleFor(sizes);
  const x = sizes.map((size) => (scale.computing ? size.flops / size.bytes : size.bytes));
  const most = (read) => Math.max(...sizes.map((size) => read(size) ?? 0));
  const copy = most((size) => size.copyGbps);
  const shortest = Math.min(...sizes.map((size) => winnerOf(size).time));
  const [slope, flat, name] = scale.computing
    ? [copy / 1e3, most((size) => size.peakTflops), "copy bandwidth, then nominal peak"]
    : [1 / shortest / 1e3, copy, `shortest time (${microseconds(shortest)} µs), then copy bandwidth`];
  const ridge = slope && flat ? [flat / slope] : [];
  const corners = [Math.min(...x, ...ridge) / 2, ...ridge, Math.max(...x, ...ridge) * 2];
  const roof = limitLine(name, corners, corners.map((at) => Math.min(at * slope, flat || Infinity)));
  const traces = [...winnersAndBaselines(sizes, scale, x, "markers"), roof];
  return {
    traces,
    x: { title: scale.computing ? "FLOP per byte" : "bytes moved", ...logAxis(corners), tickformat: "~s" },
    y: { title: scale.unit, ...logAxis(traces.flatMap((trace) => trace.y)) },
  };
}
