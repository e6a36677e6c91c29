// Formats figures digit for digit as labels.py and columns.py do.

// Like toFixed, but an exact half rounds to the even digit, as in Python.
function fixed(value, digits) {
  const text = value.toFixed(digits);
  const half = (value * 2 ** (digits + 1)) % 2 === 1;
  return half && text.at(-1) % 2 ? (value - 0.25 / 10 ** digits).toFixed(digits) : text;
}

function figure(value) {
  if (value >= 99.95) return fixed(value, 0);
  const [digits, exponent] = value.toExponential(2).split("e");
  return exponent < -4 ? `${digits}e-${String(-exponent).padStart(2, "0")}` : fixed(value, 2 - exponent);
}

const microseconds = (time) => fixed(time, time < 100 ? 2 : time < 10000 ? 1 : 0);
const times = (ratio) => `${fixed(ratio, 2)}x`;
const percent = (share) => `${fixed(100 * share, 0)}%`;
const bytes = (number) => (number < 1000 ? String(number) : `${fixed(number / 1024, 0)}K`);

// Orders numbers by value, even when they are text, and other text with its digits read as numbers.
const COLLATOR = new Intl.Collator("en", { numeric: true });
const naturally = (a, b) => (Number.isNaN(a - b) ? COLLATOR.compare(a, b) : a - b);
