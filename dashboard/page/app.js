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
const hitRatio = (s) => (lookups(s) ? 1 - s.Misses / lookups(s) : null);

// Charts. A series is {name, style, value}, where value maps a sample to a number, or to null for a gap.

const roundUp = (n) => {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= n);
};
const roundUpBytes = (n) => 2 ** Math.ceil(Math.log2(n));

// A scale is made from a chart's values. It maps a value to its share of the height, and back.
const linear = (ceiling) => (values) => {
  const most = ceiling(Math.max(...values, 2));
  return { shareOf: (value) => value / most, valueAt: (share) => share * most };
};
const logarithmic = (values) => {
  const least = Math.floor(Math.log10(Math.min(...values)));
  const decades = 2 * Math.ceil((Math.log10(Math.max(...values)) - least) / 2) || 2;
  return { shareOf: (value) => (Math.log10(value) - least) / decades, valueAt: (share) => 10 ** (least + share * decades) };
};

const notCounted = "not counted (DisableStats)";
const inBytes = (report) => report.MaxBytes > 0 || (report.MaxEntries === 0 && report.Stats.Bytes > 0);

// charts returns those that suit the report, by id.
function charts(report) {
  const perSecond = (field, of = "Stats") => (s) => (s[of][field] * 1e9) / s.Span;
  const memory = {
    title: "Memory",
    format: bytes,
    scale: linear(roundUpBytes),
    series: [
      { name: "used", style: "first", value: (s) => s.Stats.Bytes },
      { name: "cap", style: "cap", value: (s) => s.MaxBytes || null },
    ],
  };
  const entries = {
    title: "Entries",
    format: count,
    series: [
      { name: "held", style: "first", value: (s) => s.Stats.Entries + s.Stats.Negatives },
      { name: "cap", style: "cap", value: (s) => s.MaxEntries || null },
    ],
  };
  const shared = {
    title: "Shared tier, per second",
    format: count,
    series: [
      { name: "hits", style: "first", value: perSecond("SharedHits", "Tier") },
      { name: "loads", style: "second", value: perSecond("Loads", "Tier") },
      { name: "errors", style: "third", value: perSecond("Errors", "Tier") },
    ],
  };
  return {
    hits: {
      title: "Hit ratio",
      format: percent,
      scale: linear(() => 1),
      empty: report.DisableStats ? `Lookups are ${notCounted}` : "No lookups",
      series: [{ name: "hits", style: "first", value: (s) => hitRatio(s.Stats) }],
    },
    memory: inBytes(report) ? memory : entries,
    evictions: {
      title: "Evictions per second",
      format: count,
      series: [
        { name: "evicted", style: "first", value: perSecond("Evictions") },
        { name: "expired", style: "second", value: perSecond("Expirations") },
      ],
    },
    latency: {
      title: "Load latency, log scale",
      format: duration,
      scale: logarithmic,
      empty: "No loads have ended",
      series: [
        { name: "median", style: "first", value: (s) => s.LoadP50 || null },
        { name: "p99", style: "second", value: (s) => s.LoadP99 || null },
        { name: "max", style: "third", value: (s) => s.LoadMax || null },
      ],
    },
    ...(report.Tier && { shared }),
  };
}

function newCard(id) {
  const card = html("section", "card chart", html("h2"), html("p", "legend"), svg("svg", { role: "img" }));
  card.id = id;
  card.onpointermove = card.onpointerleave = ({ type, clientX }) => {
    const left = card.lastElementChild.getBoundingClientRect().left;
    card.pointerX = type === "pointermove" ? clientX - left : undefined;
    card.readOut?.();
  };
  return card;
}

// drawCharts lays all the cards out first, since a chart is drawn to the size of its card.
function drawCharts(report) {
  const wanted = charts(report);
  const cards = Object.keys(wanted).map((id) => $(`#${id}`) ?? newCard(id));
  if (cards.length !== $("#charts").children.length || !cards.every((card) => card.isConnected)) {
    $("#charts").replaceChildren(...cards);
  }
  for (const card of cards) {
    const chart = wanted[card.id];
    card.firstElementChild.textContent = card.lastElementChild.ariaLabel = chart.title;
    drawChart(card, report, chart);
  }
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

function drawChart(card, report, { series, format, scale = linear(roundUp), empty = "Waiting for the first sample" }) {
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

  const { shareOf, valueAt } = scale(values);
  const end = Date.parse(samples.at(-1).Time);
  const span = Math.max(end - Date.parse(samples[0].Time), (10 * report.Interval) / 1e6);
  const x = (sample) => right - ((end - Date.parse(sample.Time)) / span) * (right - left);
  const y = (value) => bottom - shareOf(value) * (bottom - top);

  for (const [share, anchor] of [[0, "start"], [0.5, "middle"], [1, "end"]]) {
    const level = y(valueAt(share));
    plot.append(
      svg("line", { class: "grid", x1: left, x2: right, y1: level, y2: level }),
      svg("text", { x: left - 8, y: level + 4, "text-anchor": "end" }, format(valueAt(share))),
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

// A tile is [name, figure, detail], and then true if it is bad news.
function drawTiles(id, tiles) {
  $(`#${id} dl`).replaceChildren(
    ...tiles.map(([name, figure, detail, bad]) =>
      html("div", bad && "failed", html("dt", "", name), html("dd", "figure", figure), html("dd", "detail", detail)),
    ),
  );
}

function lookupTiles({ Stats: s, DisableStats, Bypassed }) {
  if (DisableStats) return [["Hit ratio", "–", notCounted], ["Lookups", "–", notCounted]];
  const bypassed = Bypassed === undefined ? "" : `; ${count(Bypassed)} more bypassed`;
  return [
    ["Hit ratio", lookups(s) ? percent(hitRatio(s)) : "–", `${count(s.StaleHits)} stale, ${count(s.NegativeHits)} negative`],
    ["Lookups", count(lookups(s)), `${count(s.Misses)} missed${bypassed}`],
  ];
}

function drawTotals(report) {
  const { Stats: s, MaxEntries, MaxBytes } = report;
  const of = (cap, format) => (cap ? `of ${format(cap)}` : "no cap");
  drawTiles("totals", [
    ...lookupTiles(report),
    ["Loads", count(s.Loads), `${count(s.LoadErrors)} failed, ${count(s.Coalesced)} coalesced`],
    ["Entries", count(s.Entries), `${of(MaxEntries, count)}, ${count(s.Negatives)} negative`],
    s.Bytes || MaxBytes ? ["Memory", bytes(s.Bytes), of(MaxBytes, bytes)] : ["Memory", "–", "not measured"],
    ["Evictions", count(s.Evictions), `${count(s.Expirations)} expired, ${count(s.Rejections)} refused`],
  ]);
}

function drawTier({ Tier: t }) {
  $("#tier").hidden = !t;
  if (!t) return;
  drawTiles("tier", [
    ["State", t.Degraded ? "Degraded" : "Healthy", `${count(t.Pending)} invalidations pending`, t.Degraded],
    ["Shared hits", count(t.SharedHits), `${count(t.LeaseWaits)} waits for another instance`],
    ["Loads", count(t.Loads), `${count(t.Unshared)} not shared`],
    ["Errors", count(t.Errors), `${count(t.Unreadable)} unreadable records`],
    ["Resyncs", count(t.Resyncs), "of the local cache"],
  ]);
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
  drawTier(report);
  drawLoads(report);
  drawGroups(report);
  drawCharts(report);
}

// setState says in the header whether the page is live. Anything else also gets a notice, which stays in
// sight wherever the page is scrolled. Unchanged text is left alone, or a screen reader would repeat it.
function setState(state, status, notice = "") {
  for (const [node, text] of [[$("#status"), status], [$("#notice"), notice]]) {
    node.className = text && state;
    if (node.textContent !== text) node.textContent = text;
  }
}

// The data is at the page's own address, whatever that is. fetch refuses one with a password in it.
const source = Object.assign(new URL(location.href), { username: "", password: "", hash: "" });
source.searchParams.set("format", "json");
$("#json").href = source;

async function fetchReport() {
  const response = await fetch(source, { signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

const shownSince = () => (report ? ` These figures are from ${clock(report.Time)}.` : "");

async function refresh() {
  try {
    const fresh = await fetchReport();
    if (paused) return;
    report = fresh;
    draw();
    if (report.Tier?.Degraded) setState("degraded", "Live", "The shared tier is degraded. This instance may serve old values.");
    else setState("live", "Live");
  } catch (error) {
    const cause = error.name === "TimeoutError" ? "no answer in 5 s" : error.message;
    if (!paused) setState("lost", "Not live", `No data from the service: ${cause}.${shownSince()}`);
  }
}

async function poll() {
  if (!paused && !document.hidden) await refresh();
  setTimeout(poll, Math.min(Math.max((report?.Interval ?? 0) / 1e6, 1000), 5000));
}

$("#pause").onclick = ({ target }) => {
  paused = !paused;
  target.textContent = paused ? "Resume" : "Pause";
  if (paused) setState("paused", "Paused", `Paused.${shownSince()}`);
  else refresh();
};
// A hidden page does not poll, so it must not look live when it is shown again.
document.onvisibilitychange = () => {
  if (paused) return;
  if (document.hidden) setState("paused", "Waiting", `Waiting for new data.${shownSince()}`);
  else refresh();
};
addEventListener("resize", draw);
poll();
