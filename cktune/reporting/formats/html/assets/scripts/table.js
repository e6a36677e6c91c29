// The table of one size's configs, with sorting, filtering and paging.
const PAGE_ROWS = 25;
const CONTROLS = { filter: "input", provider: "change", status: "change" };

class ConfigTable {
  // `changed` is called whenever the reader changes the view.
  constructor(section, changed) {
    this.find = (selector) => section.querySelector(selector);
    this.change = (changes) => {
      this.setView({ ...this.view, page: "", ...changes });
      changed();
    };
    for (const [name, event] of Object.entries(CONTROLS)) {
      this.find(`.${name}`).addEventListener(event, ({ target }) => this.change({ [name]: target.value }));
    }
    this.find(".previous").addEventListener("click", () => this.change({ page: this.page - 1 }));
    this.find(".next").addEventListener("click", () => this.change({ page: this.page + 1 }));
    // A browser leaves a focused element where it is if any of it shows.
    this.find(".configs").addEventListener("focusin", ({ target }) => {
      if (target.matches(":focus-visible")) target.scrollIntoView({ block: "nearest", inline: "nearest" });
    });
    document.addEventListener("copy", (event) => this.copySelectedRow(event));
  }

  show(rows, view) {
    this.all = rows;
    this.rows = undefined;
    const providers = distinct(rows.map((row) => row.provider)).sort();
    const picker = this.find(".provider");
    picker.replaceChildren(new Option("Every provider", ""), ...providers.map((name) => new Option(name, name)));
    picker.hidden = providers.length < 2;
    this.setView(view);
  }

  // A view is the `filter`, `provider`, `status`, `sort` and `page`. `sort` is a column's key, after - if descending.
  setView({ filter = "", provider = "", status = "", sort = "", page = "" }) {
    if (this.find(".filter").value !== filter) this.find(".filter").value = filter;
    choose(this.find(".status"), status);
    choose(this.find(".provider"), provider);
    [provider, status] = [this.find(".provider").value, this.find(".status").value];
    if (!this.rows || provider !== this.view.provider) this.layOut(provider);

    const { test, unknown } = readFilter(filter, this.all);
    const kept = this.sorted(this.rows.filter((row) => (!status || status === row.outcome) && test(row)), sort);
    const pages = Math.ceil(kept.length / PAGE_ROWS);
    this.page = Math.max(Math.min(parseInt(page) || 1, pages), 1);
    this.view = { filter, provider, status, sort, page: this.page > 1 ? this.page : "" };

    const first = (this.page - 1) * PAGE_ROWS;
    const shown = kept.slice(first, first + PAGE_ROWS);
    this.rowOfLine = new Map();
    this.find(".configs tbody").replaceChildren(...shown.flatMap((row) => this.lines(row)));
    const none = `No config matches${unknown.length ? `: none has a parameter ${unknown.join(" or ")}` : ""}`;
    this.find(".count").textContent = kept.length ? `${first + 1}–${first + shown.length} of ${kept.length}` : none;
    this.find(".previous").disabled = this.page === 1;
    this.find(".next").disabled = this.page >= pages;
  }

  layOut(provider) {
    this.rows = provider ? this.all.filter((row) => row.provider === provider) : this.all;
    const { columns, shared } = layoutFor(this.rows);
    this.columns = columns;
    this.heads = columns.map((column) => this.head(column));
    const heads = element("tr");
    heads.append(element("td"), ...this.heads);
    this.find(".configs thead").replaceChildren(heads);

    const marks = distinct(this.rows.map((row) => row.marks)).join("");
    const used = [
      ...columns.map(({ key }) => key),
      ...[...marks].map((mark) => DATA.remarks[mark]),
      ...distinct(this.rows.map((row) => row.status)),
    ];
    const terms = Object.entries(DATA.terms).filter(([term]) => used.includes(term));
    this.find(".terms").replaceChildren(...[...shared, ...terms].map(definition));
  }

  head({ head, key, className }) {
    const cell = element("th", "", className);
    if (Object.hasOwn(DATA.terms, key)) cell.title = DATA.terms[key];
    const label = cell.appendChild(button());
    for (const part of head.split(/(?<=_)/)) label.append(part, element("wbr"));
    cell.addEventListener("click", () => this.change({ sort: this.view.sort === key ? `-${key}` : key }));
    return cell;
  }

  // Sorts the rows and marks the head. Rows without a value come last in either direction.
  sorted(rows, sort) {
    const direction = sort.startsWith("-") ? -1 : 1;
    const index = this.columns.findIndex(({ key }) => key === sort.replace(/^-/, ""));
    for (const head of this.heads) head.ariaSort = null;
    if (index < 0) return rows;
    this.heads[index].ariaSort = direction > 0 ? "ascending" : "descending";
    return rows
      .map((row) => [this.columns[index].value(row), row])
      .sort(([a], [b]) => (a === undefined) - (b === undefined) || direction * naturally(a, b))
      .map(([, row]) => row);
  }

  // Returns a config's line of the table, and a second one if it has a reason.
  lines(row) {
    const line = element("tr", "", row.rank === 1 ? "winner" : row.rank ? "" : "bad");
    const copy = line.appendChild(element("td", "", "words")).appendChild(copyButton());
    line.append(...this.columns.map(({ text, className }) => element("td", text(row), className)));
    line.title = [...row.marks].map((mark) => DATA.marks[mark]).join("; ");
    this.rowOfLine.set(line, row);
    let flags;
    copy.addEventListener("click", () => {
      line.after((flags ??= this.detail("")));
      copyFlags(row, copy, flags.querySelector("code"));
    });
    return row.reason ? [line, this.detail(row.reason, "reason")] : [line];
  }

  detail(text, className = "") {
    const line = element("tr", "", `detail ${className}`);
    const cell = Object.assign(line.appendChild(element("td")), { colSpan: this.columns.length + 1 });
    cell.append(element("code", text));
    return line;
  }

  // Cells that are selected across one row would be copied as bare values, so its flags are copied instead.
  copySelectedRow(event) {
    const selection = getSelection();
    const hasSelectedText = (node) => node.textContent && selection.containsNode(node, true);
    const lines = [...this.find(".configs").rows].filter(hasSelectedText);
    const row = lines.length === 1 && this.rowOfLine.get(lines[0]);
    if (!row || !selection.toString().trim().includes("\t")) return;
    event.clipboardData.setData("text/plain", flagsOf(row));
    event.preventDefault();
  }
}

function definition([term, meaning]) {
  const entry = element("div");
  entry.append(element("dt", term), " ", element("dd", meaning));
  return entry;
}
