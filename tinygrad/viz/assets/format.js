// Numbers as text, and round values for axes.

const threeDigits = (value) => String(Number(value.toPrecision(3)));
const formatCount = (count) => count.toLocaleString("en-US");
const counted = (count, one, many = `${one}s`) => `${formatCount(count)} ${count === 1 ? one : many}`;
const formatRate = (perSecond) => (perSecond > 0 ? (perSecond / 1e9).toFixed(perSecond < 1e8 ? 3 : 1) : "–");
const formatType = (node) => `${node.dtype}[${node.shape.join(", ")}]`;

function timeUnit(seconds) {
  if (seconds >= 0.9995 || seconds === 0) return [1, "s"];
  return seconds >= 0.9995e-3 ? [1e-3, "ms"] : [1e-6, "µs"];
}

function formatSeconds(seconds) {
  const [size, unit] = timeUnit(seconds);
  return `${threeDigits(seconds / size)} ${unit}`;
}

// A moment on an axis, with just the digits that tell ticks `step` apart.
function formatMoment(seconds, step, end) {
  const [size, unit] = timeUnit(end);
  const digits = clamp(Math.ceil(-Math.log10(step / size) - 1e-9), 0, 9);
  return `${(seconds / size).toFixed(digits)} ${unit}`;
}

function formatBytes(bytes) {
  const power = clamp(Math.floor(Math.log10(bytes || 1) / 3), 0, 4);
  return `${threeDigits(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

// At most about `count` multiples of 1, 2 or 5 times a power of ten.
function ticks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const values = [];
  for (let index = Math.ceil(low / step); index * step <= high; index++) values.push(index * step);
  return { step, values };
}
