// The roofline of an operator's winners. For one that only moves data, the slope of the roof is the launch overhead
// and its flat part is the bandwidth.
function rooflinePlot(sizes) {
  const points = sizes
    .map((size) => ({ size, winner: winnerOf(size) }))
    .filter(({ winner }) => winner?.study.bytes > 0);
  if (!points.length) return emptyPlot("No config is valid.");
  const studies = points.map(({ winner }) => winner.study);
  const computing = studies.every((study) => study.flops > 0);
  const unit = computing ? "TFLOP/s" : "GB/s";
  const across = (study) => (computing ? study.flops / study.bytes : study.bytes);
  const speed = (study, time) => ratio(computing ? study.flops / 1e6 : study.bytes / 1e3, time);

  const series = (kind, timeOf, firstSymbol) => (software, index) => {
    const own = points.filter(({ winner }) => winner.study.software === software && timeOf(winner));
    const y = own.map(({ winner }) => speed(winner.study, timeOf(winner)));
    return keyed({
      name: software ? `${kind}, ${software}` : kind,
      color: colour(kind),
      symbol: SYMBOLS[(firstSymbol + index) % SYMBOLS.length],
      size: points.length > MOST_MARKED_POINTS ? 4 : 9,
      x: own.map(({ winner }) => across(winner.study)),
      y,
      text: own.map(({ size, winner }, at) =>
        hoverText(timeOf(winner), `${figure(y[at])} ${unit}, ${kind}`, [...size.label.split(" "), software]),
      ),
      hoverinfo: "text",
    });
  };

  const copy = most(studies.map((study) => study.copyGbps ?? 0));
  const shortest = least(points.map(({ winner }) => winner.time));
  const [slope, flat, name] = computing
    ? [copy / 1e3, most(studies.map((study) => study.peakTflops ?? 0)), "copy bandwidth, then nominal peak"]
    : [1 / shortest / 1e3, copy, `shortest time (${microseconds(shortest)} µs), then copy bandwidth`];
  const ridge = slope && flat ? [flat / slope] : [];
  const x = [...studies.map(across), ...ridge];
  const corners = [least(x) / 2, ...ridge, most(x) * 2];
  const heights = corners.map((at) => Math.min(at * slope, flat || Infinity));
  const roof = keyed({ name, color: colour("quiet"), dash: "dash", x: corners, y: heights, hoverinfo: "y" });

  const software = distinct(studies.map((study) => study.software)).sort();
  const traces = [
    ...software.map(series("baseline", (winner) => winner.study.baselineUs, 3)),
    ...software.map(series("winner", (winner) => winner.time, 0)),
    roof,
  ].filter((trace) => trace.x.length);
  return {
    traces,
    x: { title: computing ? "FLOP per byte" : "bytes moved", ...logAxis(corners), tickformat: computing ? "~r" : "~s" },
    y: { title: unit, ...logAxis(traces.flatMap((trace) => trace.y)) },
  };
}
