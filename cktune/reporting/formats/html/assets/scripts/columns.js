// The columns of a size's table. Each has a head, a row's value to sort by, and the text for that value.
function column(head, value, format = String, className = "") {
  const text = (row) => (value(row) === undefined ? "" : format(value(row), row));
  return { head, key: head, value, text, className };
}

const OUTCOME_COLUMNS = [
  column("rank", (row) => row.rank),
  column("µs", (row) => row.time, microseconds),
  column("±", (row) => row.margin && parseFloat(row.margin), (_, row) => row.margin),
  column("gain", (row) => row.gain, times),
  column("provider", (row) => row.provider, String, "words"),
  column("status", (row) => row.status, String, "words"),
  column("remarks", (row) => row.remarks.join(", ") || undefined, String, "words"),
];
const FIGURE_COLUMNS = [
  column("GB/s", (row) => row.gbps, figure),
  column("of copy", (row) => ratio(row.gbps, row.study.copyGbps), percent),
  column("TFLOP/s", (row) => row.tflops, figure),
  column("reg", (row) => row.resources.registers),
  column("LDS", (row) => row.resources.lds_bytes, bytes),
  column("spill", (row) => row.resources.spill_bytes, bytes),
  column("occ", (row) => row.resources.occupancy, percent),
];

const namesIn = (rows) => distinct(distinct(rows.map((row) => row.names)).flat());
const varies = (rows, read) => rows.some((row) => read(row) !== read(rows[0]));

// Splits the parameters of one provider's rows into those that vary and the rest. A lone row shows them all.
function splitParameters(rows) {
  const names = namesIn(rows);
  const varying = names.filter((name) => rows.length === 1 || varies(rows, (row) => row.value(name)));
  return { varying, shared: rows[0].settings(names.filter((name) => !varying.includes(name))) };
}

// Returns the columns for `rows`, and the settings that have none since all of a provider's rows share them.
function layoutFor(rows) {
  const providers = distinct(rows.map((row) => row.provider));
  const split = new Map(providers.map((name) => [name, splitParameters(rows.filter((row) => row.provider === name))]));
  const parameter = (name) => ({ ...column(name, (row) => row.value(name)), key: `config.${name}` });
  // Providers have different parameters, so a column for each would be mostly empty.
  const settings = (row) => row.settings(split.get(row.provider).varying).join(" ");
  const parameters =
    providers.length > 1
      ? [column("config", settings, String, "words settings")]
      : split.get(providers[0]).varying.map(parameter);
  const needless = { provider: providers.length === 1, status: rows.every((row) => row.rank) };
  const needed = ({ head, value }) => !needless[head] && rows.some((row) => value(row) !== undefined);
  return {
    columns: [...OUTCOME_COLUMNS.filter(needed), ...parameters, ...FIGURE_COLUMNS.filter(needed)],
    shared: [...split]
      .filter(([, { shared }]) => shared.length)
      .map(([name, { shared }]) => [`In every ${providers.length > 1 ? `${name} ` : ""}row:`, shared.join(" ")]),
  };
}
