// Unpacks what data.py packed.
const DATA = JSON.parse(document.getElementById("data").textContent);

const ratio = (above, below) => (above && below ? above / below : undefined);
const distinct = (values) => [...new Set(values)];
// Math.max(...values) would overflow the stack on a large size.
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);

// One config's result at one size.
class Row {
  constructor(size, index) {
    const [config, state, resources, time, margin] = size.rows[index];
    [this.provider, this.status, this.marks, this.reason] = DATA.states[state];
    this.packed = DATA.configs[config];
    this.names = DATA.names[this.packed[0]];
    this.study = size.providers[this.provider];
    this.resources = DATA.resources[resources] ?? {};
    this.time = time;
    this.margin = margin;
    // Ranked rows come first, in order.
    this.rank = this.status === "ok" ? index + 1 : undefined;
  }

  // Returns a parameter's value as text, or undefined if the config has no such parameter.
  value(name) {
    const position = this.names.indexOf(name);
    return position < 0 ? undefined : DATA.values[this.packed[position + 1]];
  }

  // Returns `name=value` for each parameter, or for each of those named.
  settings(names = this.names) {
    return names.filter((name) => this.names.includes(name)).map((name) => `${name}=${this.value(name)}`);
  }

  get outcome() {
    return this.status === "ok" || this.status === "edge" ? this.status : "failed";
  }

  get remarks() {
    return [...this.marks].map((mark) => DATA.remarks[mark]);
  }

  get gain() {
    return ratio(this.study.baselineUs, this.time);
  }

  get gbps() {
    return ratio(this.study.bytes / 1e3, this.time);
  }

  get tflops() {
    return ratio(this.study.flops / 1e6, this.time);
  }
}

const rowsOf = (size) => size.rows.map((_, index) => new Row(size, index));
const winnerOf = (size) => (size.why ? new Row(size, 0) : undefined);
const titleOf = (size) => (size.software ? `${size.label} (${size.software})` : size.label);
