// Elements, and numbers as text. Strings reach the page only as text nodes.

const $ = (selector) => document.querySelector(selector);

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, className, ...children) =>
  build(document.createElement(tag), className ? { class: className } : {}, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const count = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const roundedPercent = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 }).format;
const clock = (time) => new Date(time).toLocaleTimeString("en", { hourCycle: "h23" });

// percent says 0% and 100% only when they are exact.
function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share > 0.999 && share < 1) return ">99.9%";
  return roundedPercent(share);
}

// inUnits uses the largest unit that n reaches once rounded, so that a full cache reads as its cap.
const inUnits = (units) => (n) => {
  const [size, name] = units.findLast(([size]) => n >= size * 0.9995) ?? units[0];
  return n === 0 ? "0" : `${Number((n / size).toPrecision(n / size < 1000 ? 3 : 4))} ${name}`;
};
const byteUnits = ["B", "KiB", "MiB", "GiB", "TiB"].map((name, i) => [1024 ** i, name]);
const bytes = inUnits(byteUnits);
const duration = inUnits([[1, "ns"], [1e3, "µs"], [1e6, "ms"], [1e9, "s"], [60e9, "min"], [3600e9, "h"]]);

const lookups = (s) => s.Hits + s.Misses + s.NegativeHits + s.StaleHits;
// hitRatio is Stats.HitRatio. A sample can catch an error hit before the lookup that it is part of.
const hitRatio = (s) => (lookups(s) ? Math.max(lookups(s) - s.Misses - s.ErrorHits, 0) / lookups(s) : null);
