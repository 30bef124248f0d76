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
const shortDuration = inUnits([[1, "ns"], [1e3, "µs"], [1e6, "ms"], [1e9, "s"]]);

// duration counts as a clock does from a minute on: "1 min 40 s".
function duration(ns) {
  const seconds = Math.round(ns / 1e9);
  if (seconds < 60) return shortDuration(ns);
  const minutes = Math.floor(seconds / 60);
  const parts = minutes < 60 ? [[minutes, "min"], [seconds % 60, "s"]] : [[Math.floor(minutes / 60), "h"], [minutes % 60, "min"]];
  return parts.filter(([n]) => n > 0).map((part) => part.join(" ")).join(" ");
}

// windowOf names a span of time that figures cover. It drops the fraction of a second, which would flicker.
const windowOf = (ns) => duration(ns < 1e9 ? ns : Math.floor(ns / 1e9) * 1e9);
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
