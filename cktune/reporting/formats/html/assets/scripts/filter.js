// Reads the filter box. It takes a config as the page or the terminal writes it, and as -P takes it.
const KEYWORDS = new Map([
  ["winner", (row) => row.rank === 1],
  ["failed", (row) => row.outcome === "failed"],
  ["raced", (row) => row.outcome !== "failed" && !row.remarks.includes("not raced")],
  ...Object.values(DATA.remarks).map((word) => [word, (row) => row.remarks.includes(word)]),
  ...["ok", "edge"].map((status) => [status, (row) => row.status === status]),
]);
const FIELDS = [...OUTCOME_COLUMNS, ...FIGURE_COLUMNS];
const SPELLINGS = new Map([
  ...["1", "y", "yes", "on"].map((word) => [word, "true"]),
  ...["0", "n", "no", "off"].map((word) => [word, "false"]),
]);

const simplified = (name) => name.toLowerCase().replaceAll("-", "_");

// Splits at spaces, but not within quotes, after a comma or in "not raced".
function wordsOf(text) {
  const words = text.toLowerCase().match(/not raced|(?:\\'|'[^']*'|"[^"]*"|,\s+(?![^\s=]*=)|\S)+/g) ?? [];
  // Double quotes stay around a value that they hold together, as for -P.
  const inside = (whole, single, double, escaped, at) =>
    at && needsQuotes(double ?? "") ? whole : (single ?? double ?? escaped);
  const unquoted = (word) => word.replace(/'([^']*)'|"([^"]*)"|\\(')/g, inside).replace(/,$/, "");
  return words.filter((word) => word !== "-p" && word !== "--param").map(unquoted);
}

// Returns a function that gives a row's spellings of `name`, or undefined if nothing has that name.
function readerOf(name, parameters) {
  const named = parameters.filter((parameter) => simplified(parameter) === name);
  if (named.length) return (row) => named.map((parameter) => row.value(parameter));
  // The terminal writes block_m0 (or else block_m), block_n0 and block_k0 as block0=128x128x64.
  const [, stem, number] = name.match(/^(.*?)(\d*)$/s);
  const find = (axis) => parameters.find((each) => simplified(each) === `${stem}_${axis}`);
  const axes = [find(`m${number}`) ?? find("m"), find(`n${number}`), find(`k${number}`)];
  if (axes.every(Boolean)) return (row) => [axes.map((axis) => row.value(axis)).join("x")];
  if (name === "status") return (row) => [row.status, row.outcome];
  const field = FIELDS.find(({ head }) => simplified(head) === name);
  return field && ((row) => [field.text(row), field.text(row).replace(/(\d)[x%]$/, "$1"), field.value(row)]);
}

// A value must match whole, so that 1 does not find 16. While none is typed yet, any will do.
function valueTest(read, listed) {
  const values = listed.flatMap((list) => [list, ...(list.match(/\s*"[^"]*"|[^,]+/g) ?? [])]);
  const unquoted = (value) => value.replace(/^"([^"]*)"$/, (whole, inner) => (needsQuotes(inner) ? inner : whole));
  const wanted = values.map((value) => unquoted(value.trim())).filter(Boolean);
  const equal = (text) => (value) => text === value || text === SPELLINGS.get(value) || text - value === 0;
  const matches = (held) => !wanted.length || wanted.some(equal(String(held).toLowerCase()));
  return (row) => read(row).some((held) => held !== undefined && held !== "" && matches(held));
}

function wordTest(word) {
  const has = (text) => text.toLowerCase().includes(word);
  const anywhere = (row) =>
    has(row.reason) || row.names.some((name) => has(row.value(name))) || FIELDS.some(({ text }) => has(text(row)));
  return KEYWORDS.get(word) ?? anywhere;
}

// Returns the test that a row must pass, and the names in `name=value` that mean nothing for these rows.
function readFilter(text, rows) {
  const parameters = namesIn(rows);
  const [tests, unknown, listed] = [[], [], new Map()];
  for (const word of wordsOf(text)) {
    const [, name, values] = word.match(/^(.+?)=(.*)$/s) ?? [];
    const key = simplified(name ?? "");
    if (readerOf(key, parameters)) {
      // As with -P, a name that is given twice has the values of both.
      listed.set(key, [...(listed.get(key) ?? []), values]);
    } else {
      tests.push(wordTest(word));
      if (name) unknown.push(name);
    }
  }
  for (const [name, values] of listed) tests.push(valueTest(readerOf(name, parameters), values));
  return { test: (row) => tests.every((test) => test(row)), unknown };
}
