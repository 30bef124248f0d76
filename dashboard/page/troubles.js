// What is wrong now.

// alarming is the share of failures that gets a notice. Most sources fail now and then.
const alarming = 0.05;

const isStuck = (report) => report.Stats.OldestLoad >= report.StuckAfter;

// troubles returns a headline and a detail for each thing that is wrong.
function troubles(report) {
  const { Stats: now, Recent: { Stats: s, Span }, Samples, Tier } = report;
  const lately = `in the last ${windowOf(Span)}`;
  const found = [];

  const failing = failedShare(s) >= alarming;
  const ofLoads = (n) => `${count(n)} of ${count(loads(s))} ${lately}.`;
  if (failing && s.LoadErrors) found.push(["Loads are failing.", ofLoads(s.LoadErrors)]);
  if (isStuck(report)) {
    found.push(["Loads are stuck.", `${count(now.Loading)} under way, the oldest for ${duration(now.OldestLoad)}.`]);
  }
  // A queue that was empty at the last sample may be a mere burst.
  if (now.Queued && (isStuck(report) || Samples.at(-1)?.Stats.Queued)) {
    found.push(["Loads are queued.", `${count(now.Queued)} waiting under MaxLoads.`]);
  }
  if (failing && s.AbandonedLoads) found.push(["Callers are giving up on loads.", ofLoads(s.AbandonedLoads)]);
  // During ErrorBackoff no load runs, so these may be the only sign.
  const unserved = s.FallbackHits + s.ErrorHits;
  if (fraction(unserved, unserved + s.Misses) >= alarming) {
    const share = (n) => `${percent(n / lookups(s))} of lookups ${lately}.`;
    if (s.FallbackHits) found.push(["Stale values stand in for loads.", share(s.FallbackHits)]);
    if (s.ErrorHits) found.push(["Callers get remembered errors.", share(s.ErrorHits)]);
  }
  if (Tier?.Degraded) found.push(["The shared tier is degraded.", "This instance may serve old values."]);
  return found;
}
