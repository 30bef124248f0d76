// What follows from the counts in a reading: the report, its Recent, or a sample. A share of nothing is null.

const fraction = (part, whole) => (whole ? part / whole : null);

const lookups = (s) => s.Hits + s.Misses + s.NegativeHits + s.StaleHits;
const staleHits = (s) => s.StaleHits - s.FallbackHits;
const negativeHits = (s) => s.NegativeHits - s.ErrorHits;
// hitRatio is Stats.HitRatio.
const hitRatio = (s) => fraction(s.Hits + staleHits(s) + negativeHits(s), lookups(s));

const loads = (s) => s.Loads + s.AbandonedLoads;
const failedShare = (s) => fraction(s.LoadErrors + s.AbandonedLoads, loads(s));

// The things that a cap can limit.
const entries = { name: "entries", title: "Entries", format: count, used: (r) => r.Stats.Entries + r.Stats.Negatives, cap: (r) => r.MaxEntries };
const memory = { name: "memory", title: "Memory", format: bytes, used: (r) => r.Stats.Bytes, cap: (r) => r.MaxBytes };
const weight = { name: "weight", title: "Weight", format: count, used: (r) => r.Stats.Weight, cap: (r) => r.MaxWeight };

// capsOf returns the caps that are set. The first is the one that binds, or will: the most nearly filled.
const capsOf = (report) =>
  [memory, weight, entries]
    .filter(({ cap }) => cap(report))
    .map((limit) => ({ ...limit, filled: limit.used(report) / limit.cap(report) }))
    .sort((a, b) => b.filled - a.filled);
