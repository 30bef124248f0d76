// Draws the JSON report. Strings reach the page only as text nodes.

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

// Numbers as text.

const count = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const percent = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 }).format;
const clock = (time) => new Date(time).toLocaleTimeString("en", { hourCycle: "h23" });

// inUnits uses the largest unit that n reaches once rounded, so that a full cache reads as its cap.
const inUnits = (units) => (n) => {
  const [size, name] = units.findLast(([size]) => n >= size * 0.9995) ?? units[0];
  return n === 0 ? "0" : `${Number((n / size).toPrecision(n / size < 1000 ? 3 : 4))} ${name}`;
};
const byteUnits = ["B", "KiB", "MiB", "GiB", "TiB"].map((name, i) => [1024 ** i, name]);
const bytes = inUnits(byteUnits);
const duration = inUnits([[1, "ns"], [1e3, "µs"], [1e6, "ms"], [1e9, "s"], [60e9, "min"], [3600e9, "h"]]);

const lookups = (s) => s.Hits + s.Misses + s.NegativeHits + s.StaleHits;
const hitRatio = (s) => (lookups(s) ? 1 - s.Misses / lookups(s) : null);

// Charts. A series is {name, style, value}, where value maps a sample to a number, or to null for a gap.

const roundUp = (n) => {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= n);
};
const roundUpBytes = (n) => 2 ** Math.ceil(Math.log2(n));

function charts(report) {
  const perSecond = (field) => (s) => (s.Stats[field] * 1e9) / s.Span;
  const inBytes = report.MaxBytes > 0 || (report.MaxEntries === 0 && report.Stats.Bytes > 0);
  const used = (s) => (inBytes ? s.Stats.Bytes : s.Stats.Entries + s.Stats.Negatives);
  const cap = (s) => (inBytes ? s.MaxBytes : s.MaxEntries) || null;
  return {
    hits: {
      format: percent,
      ceiling: () => 1,
      empty: "No lookups counted",
      series: [{ name: "hits", style: "first", value: (s) => hitRatio(s.Stats) }],
    },
    memory: {
      format: inBytes ? bytes : count,
      ceiling: inBytes ? roundUpBytes : roundUp,
      series: [
        { name: inBytes ? "used" : "entries", style: "first", value: used },
        { name: "cap", style: "cap", value: cap },
      ],
    },
    evictions: {
      format: count,
      series: [
        { name: "evicted", style: "first", value: perSecond("Evictions") },
        { name: "expired", style: "second", value: perSecond("Expirations") },
      ],
    },
    latency: {
      format: duration,
      empty: "No loads",
      series: [
        { name: "median", style: "first", value: (s) => s.LoadP50 || null },
        { name: "p99", style: "second", value: (s) => s.LoadP99 || null },
      ],
    },
  };
}

// runs splits points at the gaps.
function runs(points) {
  const all = [[]];
  for (const point of points) {
    if (point) all.at(-1).push(point);
    else all.push([]);
  }
  return all.filter((run) => run.length > 0);
}

function drawChart(card, report, { series, format, ceiling = roundUp, empty = "Waiting for the first sample" }) {
  const samples = report.Samples;
  const [, legend, plot] = card.children;
  plot.replaceChildren();

  const { width, height } = plot.getBoundingClientRect();
  const [left, right, top, bottom] = [56, width - 2, 10, height - 20];
  const values = series.flatMap(({ value }) => samples.map(value)).filter((v) => v !== null);
  if (values.length === 0) {
    plot.append(svg("text", { x: "50%", y: "50%", "text-anchor": "middle" }, empty));
    legend.replaceChildren();
    card.readOut = undefined;
    return;
  }

  const most = ceiling(Math.max(...values, 2));
  const end = Date.parse(samples.at(-1).Time);
  const span = Math.max(end - Date.parse(samples[0].Time), (10 * report.Interval) / 1e6);
  const x = (sample) => right - ((end - Date.parse(sample.Time)) / span) * (right - left);
  const y = (value) => bottom - (value / most) * (bottom - top);

  for (const [share, anchor] of [[0, "start"], [0.5, "middle"], [1, "end"]]) {
    const level = y(most * share);
    plot.append(
      svg("line", { class: "grid", x1: left, x2: right, y1: level, y2: level }),
      svg("text", { x: left - 8, y: level + 4, "text-anchor": "end" }, format(most * share)),
      svg("text", { x: left + share * (right - left), y: height - 3, "text-anchor": anchor }, clock(end - span * (1 - share))),
    );
  }
  for (const { style, value } of series) {
    for (const run of runs(samples.map((s) => value(s) !== null && [x(s), y(value(s))]))) {
      const path = `M${run[0]}L${run.join("L")}`; // a lone point draws as a dot
      if (style === "first") plot.append(svg("path", { class: `area ${style}`, d: `${path}V${bottom}H${run[0][0]}Z` }));
      plot.append(svg("path", { class: `line ${style}`, d: path }));
    }
  }

  // The legend reads out the sample under the pointer, or else the latest.
  const cursor = plot.appendChild(svg("line", { class: "cursor", y1: top, y2: bottom }));
  card.readOut = () => {
    const pointed = card.pointerX !== undefined;
    const distance = (s) => Math.abs(x(s) - (card.pointerX ?? right));
    const sample = samples.reduce((a, b) => (distance(a) < distance(b) ? a : b));
    build(cursor, { x1: x(sample), x2: x(sample), visibility: pointed ? "visible" : "hidden" }, []);
    legend.replaceChildren(
      ...(pointed ? [html("span", "", clock(sample.Time))] : []),
      ...series.map(({ name, style, value }) =>
        html("span", "", html("i", style), `${name} `, html("b", "", value(sample) === null ? "–" : format(value(sample)))),
      ),
    );
  };
  card.readOut();
}

// Figures and lists.

function drawTotals({ Stats: s, MaxEntries, MaxBytes }) {
  const of = (cap, format) => (cap ? `of ${format(cap)}` : "no cap");
  const tiles = [
    ["Hit ratio", lookups(s) ? percent(hitRatio(s)) : "–", `${count(s.StaleHits)} stale, ${count(s.NegativeHits)} negative`],
    ["Lookups", count(lookups(s)), `${count(s.Misses)} missed`],
    ["Loads", count(s.Loads), `${count(s.LoadErrors)} failed, ${count(s.Coalesced)} coalesced`],
    ["Entries", count(s.Entries), `${of(MaxEntries, count)}, ${count(s.Negatives)} negative`],
    s.Bytes || MaxBytes ? ["Memory", bytes(s.Bytes), of(MaxBytes, bytes)] : ["Memory", "–", "not measured"],
    ["Evictions", count(s.Evictions), `${count(s.Expirations)} expired, ${count(s.Rejections)} refused`],
  ];
  $("#totals").replaceChildren(
    ...tiles.map(([name, figure, detail]) =>
      html("div", "", html("dt", "", name), html("dd", "figure", figure), html("dd", "detail", detail)),
    ),
  );
}

// drawList leaves unchanged rows alone, so that a key can be selected and copied.
function drawList(id, rows, note) {
  const body = $(`#${id} tbody`);
  const fresh = html("tbody", "", ...rows.map((cells) => html("tr", "", ...cells)));
  if (!fresh.isEqualNode(body)) body.replaceWith(fresh);
  $(`#${id} .note`).textContent = note;
}

function drawLoads({ SlowLoads: loads }) {
  const rows = loads.map(({ Keys = [], KeyCount, Outcome, Time, Took }) => {
    const unseen = KeyCount - Keys.length;
    const rest = Keys.length ? `and ${unseen} more` : `${unseen} ${unseen === 1 ? "key" : "keys"}`;
    return [
      html("td", "", ...Keys.map((key) => html("div", "key", key)), ...(unseen ? [html("div", "detail", rest)] : [])),
      html("td", Outcome === "ok" || Outcome === "not found" ? "" : "failed", Outcome),
      html("td", "number optional", clock(Time)),
      html("td", "number", duration(Took)),
    ];
  });
  let note = "";
  if (loads.length === 0) note = "No recent loads.";
  else if (!loads[0].Keys) note = "Keys are hidden. Config.ShowKeys shows them.";
  drawList("loads", rows, note);
}

function drawGroups({ Misses: misses }) {
  if (!misses) return drawList("groups", [], "Set Config.Group to see which kinds of key miss.");
  const rows = misses.Groups.map(({ Name, Misses }) => {
    const bar = html("div");
    bar.style.width = `${(100 * Misses) / misses.Groups[0].Misses}%`;
    return [
      html("td", "key", Name),
      html("td", "bar optional", bar),
      html("td", "number", percent(Misses / misses.Total)),
      html("td", "number", (misses.Exact ? "" : "≥ ") + count(Misses)),
    ];
  });
  const caveat = misses.Exact ? "" : " There were too many groups to count each exactly.";
  drawList("groups", rows, `Recent misses: ${count(misses.Total)}.${caveat}`);
}

// Polling.

let report;
let paused = false;

function draw() {
  if (!report) return;
  document.title = report.Name ? `${report.Name} · defter` : "defter";
  $("#name").textContent = report.Name;
  drawTotals(report);
  drawLoads(report);
  drawGroups(report);
  for (const [id, chart] of Object.entries(charts(report))) drawChart($(`#${id}`), report, chart);
}

function setStatus(className, text) {
  if ($("#status").textContent !== text) Object.assign($("#status"), { className, textContent: text });
}

// The data is at the page's own address, whatever that is. fetch refuses one with a password in it.
const source = Object.assign(new URL(location.href), { username: "", password: "", hash: "" });
source.searchParams.set("format", "json");
$("#json").href = source;

async function refresh() {
  try {
    const response = await fetch(source, { signal: AbortSignal.timeout(10_000) });
    if (!response.ok) throw new Error(`status ${response.status}`);
    const fresh = await response.json();
    if (paused) return;
    report = fresh;
    draw();
    setStatus("live", "Live");
  } catch (error) {
    setStatus("lost", `No data${report ? ` since ${clock(report.Time)}` : ""}: ${error.message}`);
  }
}

async function poll() {
  if (!paused && !document.hidden) await refresh();
  setTimeout(poll, Math.min(Math.max((report?.Interval ?? 0) / 1e6, 1000), 5000));
}

$("#pause").onclick = ({ target }) => {
  paused = !paused;
  target.textContent = paused ? "Resume" : "Pause";
  if (paused) setStatus("", "Paused");
  else refresh();
};
for (const card of document.querySelectorAll(".chart")) {
  card.onpointermove = card.onpointerleave = ({ type, clientX }) => {
    const left = card.lastElementChild.getBoundingClientRect().left;
    card.pointerX = type === "pointermove" ? clientX - left : undefined;
    card.readOut?.();
  };
}
addEventListener("resize", draw);
poll();
