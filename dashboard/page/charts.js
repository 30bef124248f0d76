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
    loading: {
      title: "Loads under way",
      format: count,
      series: [
        { name: "running", style: "first", value: (s) => s.Stats.Loading },
        { name: "queued", style: "second", value: (s) => s.Stats.Queued },
      ],
    },
    oldest: {
      title: "Oldest load under way, log scale",
      format: duration,
      scale: logarithmic,
      empty: "None was under way",
      series: [{ name: "age", style: "first", value: (s) => s.Stats.OldestLoad || null }],
    },
    ...(report.Tier && { shared }),
    ...(report.Forecast && { forecast: { title: "Hit ratio at other caps", draw: drawForecast } }),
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
    card.lastElementChild.replaceChildren();
    (chart.draw ?? drawHistory)(card, report, chart);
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

// frameOf measures a card's plot. Its y maps a share of the height to a coordinate.
function frameOf(card) {
  const [, legend, plot] = card.children;
  const { width, height } = plot.getBoundingClientRect();
  const [left, right, top, bottom] = [56, width - 4, 10, height - 20];
  return { legend, plot, left, right, top, bottom, y: (share) => bottom - share * (bottom - top) };
}

// drawAxes labels the ends and the middle of each axis. A label is a function of the share of its length.
function drawAxes({ plot, left, right, bottom, y }, yLabel, xLabel) {
  for (const [share, anchor] of [[0, "start"], [0.5, "middle"], [1, "end"]]) {
    plot.append(
      svg("line", { class: "grid", x1: left, x2: right, y1: y(share), y2: y(share) }),
      svg("text", { x: left - 8, y: y(share) + 4, "text-anchor": "end" }, yLabel(share)),
      svg("text", { x: left + share * (right - left), y: bottom + 17, "text-anchor": anchor }, xLabel(share)),
    );
  }
}

function drawHistory(card, report, { series, format, scale = linear(roundUp), empty = "Waiting for the first sample" }) {
  const samples = report.Samples;
  const frame = frameOf(card);
  const { legend, plot, left, right, top, bottom } = frame;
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
  const y = (value) => frame.y(shareOf(value));

  drawAxes(frame, (share) => format(valueAt(share)), (share) => clock(end - span * (1 - share)));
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
