// The table of one size's configs, with sorting, filtering and paging.
const PAGE_ROWS = 25;

function columnsFor(size, rows) {
  const column = (head, value, format = String, words = false) => ({ head, value, format, words });
  const names = new Set(rows.flatMap((row) => [...row.config.keys()]));
  const varies = (name) => rows.length === 1 || rows.some((row) => row.config.get(name) !== rows[0].config.get(name));
  const remarks = (row) => [...[...row.marks].map((mark) => DATA.marks[mark]), row.reason].filter(Boolean);
  const providers = new Set(rows.map((row) => row.provider));
  return [
    column("rank", (row) => row.rank),
    column("status", (row) => row.status),
    column("provider", (row) => (providers.size > 1 ? row.provider : undefined)),
    ...[...names].filter(varies).map((name) => column(name, (row) => row.config.get(name))),
    column("µs", (row) => row.time, microseconds),
    column("95% interval", (row) => row.low, (low, row) => `${microseconds(low)}–${microseconds(row.high)}`),
    column("gain", (row) => row.gain, (gain) => `${gain.toFixed(2)}x`),
    column("GB/s", (row) => gbps(size, row.time), figure),
    column("TFLOP/s", (row) => tflops(size, row.time), figure),
    column("reg", (row) => row.resources.registers),
    column("LDS", (row) => row.resources.lds_bytes),
    column("spills", (row) => row.resources.spill_bytes),
    column("occ", (row) => row.resources.occupancy, percent),
    column("remarks", (row) => remarks(row).join("; ") || undefined, String, true),
  ].filter(({ value }) => rows.some((row) => value(row) !== undefined));
}

class ConfigTable {
  constructor(section) {
    this.find = (selector) => section.querySelector(selector);
    this.find(".filter").addEventListener("input", () => this.draw(0));
    this.find(".status").addEventListener("change", () => this.draw(0));
    this.find(".previous").addEventListener("click", () => this.draw(this.page - 1));
    this.find(".next").addEventListener("click", () => this.draw(this.page + 1));
  }

  show(size, rows) {
    this.rows = [...rows];
    this.columns = columnsFor(size, rows);
    const heads = element("tr");
    heads.append(...this.columns.map((column) => this.head(column)));
    this.find(".configs thead").replaceChildren(heads);
    this.draw(0);
  }

  head(column) {
    const cell = element("th", "", column.words ? "words" : "");
    const button = cell.appendChild(element("button"));
    for (const part of column.head.split(/(?<=_)/)) button.append(part, element("wbr"));
    cell.addEventListener("click", () => {
      const direction = cell.ariaSort === "ascending" ? -1 : 1;
      for (const other of cell.parentElement.children) other.ariaSort = null;
      cell.ariaSort = direction > 0 ? "ascending" : "descending";
      this.sort(column, direction);
    });
    return cell;
  }

  // Rows without a value come last in either direction.
  sort({ value }, direction) {
    const lacks = (row) => Number(value(row) === undefined);
    this.rows.sort((a, b) => lacks(a) - lacks(b) || direction * naturally(value(a), value(b)));
    this.draw(0);
  }

  text(column, row) {
    const value = column.value(row);
    return value === undefined ? "" : column.format(value, row);
  }

  // `name=value` must match a cell exactly, so that 1 does not find 16. Other words may be anywhere in a row.
  matches(row, term) {
    const [name, wanted] = term.split("=");
    const named = wanted !== undefined && this.columns.find(({ head }) => head.toLowerCase() === name);
    if (named) return !wanted || this.text(named, row).toLowerCase() === wanted;
    return this.columns.some((column) => this.text(column, row).toLowerCase().includes(term));
  }

  draw(page) {
    const terms = this.find(".filter").value.toLowerCase().split(/\s+/).filter(Boolean);
    const status = this.find(".status").value;
    const statusOf = (row) => (row.rank || row.time ? row.status : "failed");
    const kept = this.rows.filter(
      (row) => (!status || status === statusOf(row)) && terms.every((term) => this.matches(row, term)),
    );
    const [first, last] = [page * PAGE_ROWS, Math.min((page + 1) * PAGE_ROWS, kept.length)];
    this.page = page;
    this.find(".configs tbody").replaceChildren(...kept.slice(first, last).map((row) => this.line(row)));
    this.find(".count").textContent = kept.length ? `${first + 1}–${last} of ${kept.length}` : "No config matches";
    this.find(".previous").disabled = page === 0;
    this.find(".next").disabled = last === kept.length;
  }

  line(row) {
    const line = element("tr", "", row.rank === 1 ? "winner" : row.rank ? "" : "bad");
    line.append(...this.columns.map((column) => element("td", this.text(column, row), column.words ? "words" : "")));
    return line;
  }
}
