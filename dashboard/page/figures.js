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
  const errors = s.ErrorHits ? `, ${count(s.ErrorHits)} got a remembered error` : "";
  const negative = Math.max(s.NegativeHits - s.ErrorHits, 0);
  return [
    ["Hit ratio", lookups(s) ? percent(hitRatio(s)) : "–", `${count(s.StaleHits)} stale, ${count(negative)} negative`],
    ["Lookups", count(lookups(s)), `${count(s.Misses)} missed${errors}${bypassed}`],
  ];
}

function drawTotals(report) {
  const { Stats: s, MaxEntries, MaxBytes } = report;
  const of = (cap, format) => (cap ? `of ${format(cap)}` : "no cap");
  drawTiles("totals", [
    ...lookupTiles(report),
    ["Loads", count(s.Loads), `${count(s.LoadErrors)} failed, ${count(s.Coalesced)} coalesced`],
    ["Loads under way", count(s.Loading), `${count(s.Queued)} queued${s.Loading ? `, oldest ${duration(s.OldestLoad)}` : ""}`],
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
