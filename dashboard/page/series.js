// Which charts there are, and their series.

const perSecond = (counter) => (sample) => (counter(sample) * 1e9) / sample.Span;
const rate = (field, of = "Stats") => perSecond((sample) => sample[of][field]);
const ofLookups = (counter) => ({ Stats: s }) => fraction(counter(s), lookups(s));

// sizeChart shows the cap that binds. Without a cap it shows memory, if that is measured.
function sizeChart(report) {
  const [binding, other] = capsOf(report);
  const { title, format, used, cap } = binding ?? (report.Stats.Bytes ? memory : entries);
  return {
    title: other ? `${title}, the tighter cap` : title,
    format,
    scale: linear(format === bytes ? roundUpBytes : roundUp),
    instant: true,
    series: [
      { name: "used", style: "first", value: used },
      { name: "cap", style: "cap", value: (s) => cap(s) || null },
    ],
  };
}

// charts returns those that suit the report, by id.
function charts(report) {
  const lately = `in the last ${windowOf(report.Samples.reduce((sum, s) => sum + s.Span, 0))}`;
  const weights = {
    title: "Weight per second",
    series: [
      { name: "added", style: "first", value: rate("WeightAdded") },
      { name: "evicted", style: "second", value: rate("WeightEvicted") },
    ],
  };
  const shared = {
    title: "Shared tier, per second",
    series: [
      { name: "hits", style: "first", value: rate("SharedHits", "Tier") },
      { name: "loads", style: "second", value: rate("Loads", "Tier") },
      { name: "errors", style: "bad", value: rate("Errors", "Tier"), rare: true },
    ],
  };
  return {
    hits: {
      title: "Hit ratio",
      format: percent,
      scale: wholeShare,
      empty: report.DisableStats ? "Lookups are not counted (DisableStats)" : `No lookups ${lately}`,
      series: [
        { name: "all hits", style: "first", value: (s) => hitRatio(s.Stats) },
        { name: "stale hits", style: "second", value: ofLookups(staleHits), rare: true },
        { name: "fallbacks", style: "bad", value: ofLookups((s) => s.FallbackHits), rare: true },
      ],
    },
    outcomes: {
      title: "Loads per second",
      series: [
        { name: "succeeded", style: "first", value: perSecond(({ Stats: s }) => s.Loads - s.LoadErrors) },
        { name: "failed", style: "bad", value: rate("LoadErrors"), rare: true },
        { name: "abandoned", style: "second", value: rate("AbandonedLoads"), rare: true },
      ],
    },
    latency: {
      title: "Latency of successful loads",
      format: duration,
      scale: logDurations,
      empty: `No load succeeded ${lately}`,
      series: [
        { name: "median", style: "first", value: (s) => s.LoadP50 || null },
        { name: "p99", style: "second", value: (s) => s.LoadP99 || null },
        { name: "max", style: "third", value: (s) => s.LoadMax || null },
      ],
    },
    oldest: {
      title: "Oldest load under way",
      format: duration,
      scale: logDurations,
      instant: true,
      empty: `None seen ${lately}`,
      series: [{ name: "age", style: "first", value: (s) => s.Stats.OldestLoad || null }],
    },
    loading: {
      title: "Loads under way",
      instant: true,
      series: [
        { name: "running", style: "first", value: (s) => s.Stats.Loading },
        { name: "queued", style: "second", value: (s) => s.Stats.Queued, rare: true },
      ],
    },
    evictions: {
      title: "Evictions per second",
      series: [
        { name: "evicted", style: "first", value: rate("Evictions") },
        { name: "expired", style: "second", value: rate("Expirations"), rare: true },
        { name: "negative", style: "third", value: rate("NegativeEvictions"), rare: true },
      ],
    },
    size: sizeChart(report),
    ...((report.Forecast || report.NoForecast) && { forecast: { title: "Hit ratio at other caps", draw: drawForecast } }),
    ...(report.MaxWeight && { weights }),
    ...(report.Tier && { shared }),
  };
}
