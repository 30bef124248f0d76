// The forecast: the hit ratio at other caps. Scales are spaced by their logarithms.

// ratioAt reads the curve between two estimates, which are in order of scale.
function ratioAt(estimates, scale) {
  const below = estimates.findLast((e) => e.Scale <= scale) ?? estimates[0];
  const above = estimates.find((e) => e.Scale >= scale) ?? below;
  if (above === below) return below.HitRatio;
  const share = Math.log(scale / below.Scale) / Math.log(above.Scale / below.Scale);
  return below.HitRatio + share * (above.HitRatio - below.HitRatio);
}

// The forecast scales all caps at once. So a cap that does not bind must grow too, once its own room is used up.
function verdict(report) {
  const [now, doubled] = [1, 2].map((scale) => ratioAt(report.Forecast, scale));
  const [binding, other] = capsOf(report);
  const twice = `Twice the ${binding.name}${other && roomOf(other, binding) < 2 ? ` and ${other.name}` : ""}`;
  if (doubled <= now) return `${twice} would remove no misses.`;
  const removed = (doubled - now) / (1 - now);
  const rounded = Math.round(removed * 100) / 100; // an estimate has no use for tenths
  return `${twice} would remove ${percent(rounded > 0 && rounded < 1 ? rounded : removed)} of misses.`;
}

// roomOf is the scale of the binding cap at which the other would bind instead.
const roomOf = (other, binding) => binding.filled / other.filled;

const noForecast = {
  off: "Set Config.Forecast on the cache to see this",
  "no cap": "The cache has no cap to compare with",
  "too few lookups": "Too few lookups so far: it takes 1,000 to 100,000",
};

function drawForecast(card, report) {
  const estimates = report.Forecast;
  const frame = frameOf(card);
  const { covers, legend, plot, left, right, top, bottom, y } = frame;
  if (!estimates) return drawEmpty(frame, noForecast[report.NoForecast]);
  const [binding, other] = capsOf(report);
  const [least, most] = [estimates[0].Scale, estimates.at(-1).Scale];
  const x = (scale) => left + (Math.log(scale / least) / Math.log(most / least)) * (right - left);
  const capAt = (scale) => binding.format(scale * binding.cap(report));

  drawAxes(frame, [0, 0.5, 1].map((share) => [share, percent(share)]), (share) => capAt(least * (most / least) ** share));
  plot.append(
    svg("line", { class: "line cap", x1: x(1), x2: x(1), y1: top, y2: bottom }),
    svg("path", { class: "line first", d: `M${estimates.map((e) => [x(e.Scale), y(e.HitRatio)]).join("L")}` }),
    ...estimates.map((e) =>
      svg("circle", { class: "first", cx: x(e.Scale), cy: y(e.HitRatio), r: 3.5 }, svg("title", {}, `${capAt(e.Scale)}: ${percent(e.HitRatio)}`)),
    ),
  );
  if (other && roomOf(other, binding) < most) {
    const caveat = `Above ${capAt(roomOf(other, binding))}, the cap on ${other.name} must grow too`;
    plot.append(svg("text", { x: right, y: bottom - 6, "text-anchor": "end" }, caveat));
  }
  covers.textContent = "recent traffic";
  legend.replaceChildren(html("b", "", verdict(report)));
}
