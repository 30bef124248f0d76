// The forecast: the hit ratio at other caps. Scales are spaced by their logarithms.

// ratioAt reads the curve between two estimates, which are in order of scale.
function ratioAt(estimates, scale) {
  const below = estimates.findLast((e) => e.Scale <= scale) ?? estimates[0];
  const above = estimates.find((e) => e.Scale >= scale) ?? below;
  if (above === below) return below.HitRatio;
  const share = Math.log(scale / below.Scale) / Math.log(above.Scale / below.Scale);
  return below.HitRatio + share * (above.HitRatio - below.HitRatio);
}

function verdict(report) {
  const [now, doubled] = [1, 2].map((scale) => ratioAt(report.Forecast, scale));
  const twice = inBytes(report) ? "Twice the memory" : "Twice the entries";
  if (doubled <= now) return `${twice} would remove no misses.`;
  const removed = (doubled - now) / (1 - now);
  const rounded = Math.round(removed * 100) / 100; // an estimate has no use for tenths
  return `${twice} would remove ${percent(rounded > 0 && rounded < 1 ? rounded : removed)} of misses.`;
}

function drawForecast(card, report) {
  const estimates = report.Forecast;
  const frame = frameOf(card);
  const { legend, plot, left, right, top, bottom, y } = frame;
  const [least, most] = [estimates[0].Scale, estimates.at(-1).Scale];
  const x = (scale) => left + (Math.log(scale / least) / Math.log(most / least)) * (right - left);
  const capAt = (scale) => (inBytes(report) ? bytes(scale * report.MaxBytes) : count(scale * report.MaxEntries));

  drawAxes(frame, percent, (share) => capAt(least * (most / least) ** share));
  plot.append(
    svg("line", { class: "line cap", x1: x(1), x2: x(1), y1: top, y2: bottom }),
    svg("path", { class: "line first", d: `M${estimates.map((e) => [x(e.Scale), y(e.HitRatio)]).join("L")}` }),
    ...estimates.map((e) =>
      svg("circle", { class: "first", cx: x(e.Scale), cy: y(e.HitRatio), r: 3.5 }, svg("title", {}, `${capAt(e.Scale)}: ${percent(e.HitRatio)}`)),
    ),
  );
  legend.replaceChildren(html("b", "", verdict(report)));
}
