// Draws charts. A series is {name, style, value}, where value maps a sample to a number, or to null for a gap.
// A series that is rare has no line while it is all zero.

const roundUp = (n) => {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= n);
};
const roundUpBytes = (n) => 2 ** Math.ceil(Math.log2(n));

// A scale is made from a chart's values. It maps a value to its share of the height, and has three ticks to label.
const linear = (ceiling) => (values) => {
  const most = ceiling(Math.max(...values, 2));
  return { shareOf: (value) => value / most, ticks: [0, most / 2, most] };
};
const wholeShare = linear(() => 1);

const powersOfTen = (n, unit) => Array.from({ length: n }, (_, i) => unit * 10 ** i);
const roundDurations = [...powersOfTen(11, 1), ...powersOfTen(2, 60e9), ...powersOfTen(8, 3600e9)];

function logDurations(values) {
  const first = roundDurations.findLastIndex((d) => d <= Math.min(...values));
  const last = Math.max(roundDurations.findIndex((d) => d >= Math.max(...values)), first + 2);
  const ticks = [first, Math.floor((first + last) / 2), last].map((i) => roundDurations[i]);
  return { shareOf: (value) => Math.log(value / ticks[0]) / Math.log(ticks[2] / ticks[0]), ticks };
}

function newCard(id) {
  const card = html("section", "card chart", html("h2"), html("p", "window"), html("p", "legend"), svg("svg", { role: "img" }));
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
    for (const part of [...card.children].slice(1)) part.replaceChildren();
    card.readOut = undefined;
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
  const [, covers, legend, plot] = card.children;
  const { width, height } = plot.getBoundingClientRect();
  const [left, right, top, bottom] = [56, width - 4, 10, height - 20];
  return { covers, legend, plot, left, right, top, bottom, y: (share) => bottom - share * (bottom - top) };
}

// drawAxes takes the ticks of the y axis, each a share of the height and a label. xLabel is a function of a share of the width.
function drawAxes({ plot, left, right, bottom, y }, ticks, xLabel) {
  for (const [share, label] of ticks) {
    plot.append(
      svg("line", { class: "grid", x1: left, x2: right, y1: y(share), y2: y(share) }),
      svg("text", { x: left - 8, y: y(share) + 4, "text-anchor": "end" }, label),
    );
  }
  for (const [share, anchor] of [[0, "start"], [0.5, "middle"], [1, "end"]]) {
    plot.append(svg("text", { x: left + share * (right - left), y: bottom + 17, "text-anchor": anchor }, xLabel(share)));
  }
}

const drawEmpty = ({ plot }, reason) => plot.append(svg("text", { x: "50%", y: "50%", "text-anchor": "middle" }, reason));

function drawHistory(card, report, { series, format = count, scale = linear(roundUp), empty, instant }) {
  const samples = report.Samples;
  const frame = frameOf(card);
  const { covers, legend, plot, left, right, top, bottom } = frame;
  if (samples.length === 0) return drawEmpty(frame, `The first point comes within ${duration(report.Interval)}`);
  const values = series.flatMap(({ value }) => samples.map(value)).filter((v) => v !== null);
  if (values.length === 0) return drawEmpty(frame, empty);

  const { shareOf, ticks } = scale(values);
  const end = Date.parse(samples.at(-1).Time);
  const span = Math.max(end - Date.parse(samples[0].Time), (10 * report.Interval) / 1e6);
  const x = (sample) => right - ((end - Date.parse(sample.Time)) / span) * (right - left);
  const y = (value) => frame.y(shareOf(value));

  drawAxes(frame, ticks.map((tick) => [shareOf(tick), format(tick)]), (share) => clock(end - span * (1 - share)));
  for (const { style, value, rare } of series) {
    if (rare && !samples.some(value)) continue;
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
    covers.textContent = `${instant ? "at" : `${duration(report.Interval)} to`} ${clock(sample.Time)}`;
    legend.replaceChildren(
      ...series.map(({ name, style, value }) =>
        html("span", "", html("i", style), `${name} `, html("b", "", value(sample) === null ? "–" : format(value(sample)))),
      ),
    );
  };
  card.readOut();
}
