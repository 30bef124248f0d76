// Figures and lists.

// A tile is [name, figure, details], and then true if it is bad news. Each detail has a line to itself.
function drawTiles(id, title, tiles) {
  $(`#${id} h2`).textContent = title;
  $(`#${id} dl`).replaceChildren(
    ...tiles.map(([name, figure, details, bad]) =>
      html("div", bad && "failed", html("dt", "", name), html("dd", "figure", figure), ...details.map((d) => html("dd", "detail", d))),
    ),
  );
}

const shareText = (share) => (share === null ? "–" : percent(share));

function lookupTiles({ Stats: s, DisableStats, Bypassed }) {
  if (DisableStats) return ["Hit ratio", "Lookups"].map((name) => [name, "–", ["not counted", "(DisableStats)"]]);
  const bypassed = Bypassed === undefined ? [] : [`${count(Bypassed)} more bypassed`];
  return [
    ["Hit ratio", shareText(hitRatio(s)), [plural(staleHits(s), "stale hit"), plural(negativeHits(s), "negative hit")]],
    ["Lookups", count(lookups(s)), [`${count(s.Misses)} missed`, plural(s.FallbackHits, "fallback"), plural(s.ErrorHits, "error hit"), ...bypassed]],
  ];
}

// countTiles has the counters of a reading. Failures are bad news only if they are recent.
function countTiles(reading, recent) {
  const s = reading.Stats;
  return [
    ...lookupTiles(reading),
    ["Loads", count(loads(s)), [`${count(s.Coalesced)} coalesced`]],
    ["Failed loads", shareText(failedShare(s)), [plural(s.LoadErrors, "error"), `${count(s.AbandonedLoads)} abandoned`], recent && failedShare(s) >= alarming],
    ["Evictions", count(s.Evictions), [`plus ${count(s.NegativeEvictions)} negative`, `${count(s.Expirations)} expired`, `${count(s.Rejections)} refused`]],
  ];
}

function levelTiles(report) {
  const s = report.Stats;
  const of = ({ cap, format }) => (cap(report) ? `of ${format(cap(report))}` : "no cap");
  const size = report.MaxWeight ? weight : memory;
  return [
    ["Loads under way", count(s.Loading), [`${count(s.Queued)} queued`, `oldest ${s.Loading ? duration(s.OldestLoad) : "–"}`], isStuck(report)],
    ["Entries", count(s.Entries), [of(entries), `plus ${count(s.Negatives)} negative`]],
    size.used(report) || size.cap(report) ? [size.title, size.format(size.used(report)), [of(size)]] : [size.title, "–", ["not measured"]],
  ];
}

const tierTiles = (t) => [
  ["Tier hits", count(t.SharedHits), [plural(t.LeaseWaits, "lease wait")]],
  ["Tier loads", count(t.Loads), [`${count(t.Unshared)} not shared`]],
  ["Tier errors", count(t.Errors), [`${count(t.Unreadable)} unreadable`]],
  ["Resyncs", count(t.Resyncs), ["of the local cache"]],
];

function drawFigures(report) {
  const { Recent: recent, Tier: tier } = report;
  const last = windowOf(recent.Span);
  drawTiles("recent", `Last ${last}`, countTiles(recent, true));
  drawTiles("now", "Now", levelTiles(report));
  drawTiles("totals", "Since the cache was made", [...countTiles(report, false), ...(tier ? tierTiles(tier) : [])]);
  $("#tier").hidden = !tier;
  if (!tier) return;
  const state = ["State now", tier.Degraded ? "Degraded" : "Healthy", [plural(tier.Pending, "invalidation"), "pending"], tier.Degraded];
  drawTiles("tier", `Shared tier, last ${last}`, [state, ...tierTiles(recent.Tier)]);
}

// drawList leaves unchanged rows alone, so that a key can be selected and copied.
function drawList(id, title, rows, note) {
  $(`#${id} h2`).textContent = title;
  const body = $(`#${id} tbody`);
  const fresh = html("tbody", "", ...rows.map((cells) => html("tr", "", ...cells)));
  if (!fresh.isEqualNode(body)) body.replaceWith(fresh);
  $(`#${id} .note`).textContent = note;
}

function drawLoads({ SlowLoads: slowest, ListSpan }) {
  const rows = slowest.map(({ Keys = [], KeyCount, Outcome, Time, Took }) => {
    const unseen = KeyCount - Keys.length;
    const rest = Keys.length ? `and ${unseen} more` : plural(unseen, "key");
    return [
      html("td", "", ...Keys.map((key) => html("div", "key", key)), ...(unseen ? [html("div", "detail", rest)] : []), KeyCount ? "" : "unknown"),
      html("td", Outcome === "ok" || Outcome === "not found" ? "" : "failed", Outcome),
      html("td", "number optional", Outcome === "stuck" ? "not yet" : clock(Time)),
      html("td", "number", duration(Took)),
    ];
  });
  let note = "";
  if (slowest.length === 0) note = `No load ended in the last ${windowOf(ListSpan)}.`;
  else if (slowest.some((load) => load.KeyCount && !load.Keys)) note = "Keys are hidden. Config.ShowKeys shows them.";
  drawList("loads", `Slowest loads, last ${windowOf(ListSpan)}`, rows, note);
}

function drawGroups({ Misses: misses, ListSpan }) {
  const title = `Groups that miss most, last ${windowOf(ListSpan)}`;
  if (!misses) return drawList("groups", title, [], "Set Config.Group to see which kinds of key miss.");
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
  drawList("groups", title, rows, `All misses: ${count(misses.Total)}.${caveat}`);
}
