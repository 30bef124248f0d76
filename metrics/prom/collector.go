package prom

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/defter/defter"
)

// loadBuckets run from a nearby Redis to the default LoadTimeout, in seconds.
var loadBuckets = []float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60}

// reading is a cache's state at one scrape.
type reading struct {
	defter.Stats
	caps
	bypassed *uint64 // nil unless it is a page cache
	forecast []defter.Estimate
}

// caps are 0 or less where there is none.
type caps struct {
	maxEntries          int
	maxBytes, maxWeight int64
}

type counted interface{ Stats() defter.Stats }

// read takes from cache its Stats, and what only some caches add to them.
func read(cache counted, limits caps) reading {
	r := reading{Stats: cache.Stats(), caps: limits}
	if pages, ok := cache.(interface{ Bypassed() uint64 }); ok {
		r.bypassed = new(pages.Bypassed())
	}
	if forecaster, ok := cache.(interface{ Forecast() []defter.Estimate }); ok {
		r.forecast = forecaster.Forecast()
	}
	return r
}

func (r reading) series() []series {
	lookups := func(result string, n uint64) series {
		s := counter("defter_lookups_total", float64(n), "Lookups, by result.")
		s.result = result
		return s
	}
	limit := func(name string, value float64, help string) series {
		s := gauge(name, value, help)
		s.absent = value <= 0
		return s
	}
	bypassed := counter("defter_bypassed_total", 0, "Requests that a page cache passed on without a lookup.")
	bypassed.absent = r.bypassed == nil
	if r.bypassed != nil {
		bypassed.value = float64(*r.bypassed)
	}
	return []series{
		bypassed,
		lookups("hit", r.Hits),
		lookups("miss", r.Misses),
		lookups("negative_hit", r.NegativeHits),
		lookups("stale_hit", r.StaleHits),
		counter("defter_error_hits_total", float64(r.ErrorHits), "The negative hits that a remembered error answered."),
		counter("defter_fallback_hits_total", float64(r.FallbackHits), "The stale hits that stood in for a load that failed or took too long."),
		counter("defter_loads_total", float64(r.Loads), "Loader calls that have ended."),
		counter("defter_load_errors_total", float64(r.LoadErrors), "Loads that failed. Not found is not a failure."),
		counter("defter_loads_abandoned_total", float64(r.AbandonedLoads), "Loads that their callers gave up on."),
		counter("defter_load_time_seconds_total", r.LoadTime.Seconds(), "Time spent in loaders."),
		counter("defter_coalesced_total", float64(r.Coalesced), "Lookups that joined a load already under way."),
		counter("defter_evictions_total", float64(r.Evictions), "Entries removed to make room."),
		counter("defter_negative_evictions_total", float64(r.NegativeEvictions), "Negative entries and remembered errors removed to make room."),
		counter("defter_weight_added_total", float64(r.WeightAdded), "The weight of the values stored; 0 unless MaxWeight is set."),
		counter("defter_weight_evicted_total", float64(r.WeightEvicted), "The weight of the values evicted; 0 unless MaxWeight is set."),
		counter("defter_expirations_total", float64(r.Expirations), "Entries removed after their deadline."),
		counter("defter_rejections_total", float64(r.Rejections), "Values refused for their size or for lack of room."),
		gauge("defter_loads_in_flight", float64(r.Loading), "Loads under way."),
		gauge("defter_loads_queued", float64(r.Queued), "Loads that wait for their turn under MaxLoads."),
		gauge("defter_oldest_load_age_seconds", r.OldestLoad.Seconds(), "The age of the oldest load under way, or 0."),
		gauge("defter_entries", float64(r.Entries), "Values held."),
		gauge("defter_negative_entries", float64(r.Negatives), "Negative entries and remembered errors held."),
		gauge("defter_memory_bytes", float64(r.Bytes), "Heap kept alive; 0 unless MaxBytes or Size is set."),
		gauge("defter_weight", float64(r.Weight), "The weight held; 0 unless MaxWeight is set."),
		limit("defter_max_weight", float64(r.maxWeight), "The cap on weight, if there is one."),
		limit("defter_max_entries", float64(r.maxEntries), "The cap on entries, if there is one."),
		limit("defter_max_memory_bytes", float64(r.maxBytes), "The cap on memory, if there is one."),
	}
}

// collector reports one cache.
type collector struct {
	read     func() reading
	descs    descs
	forecast *prometheus.Desc
	loads    *prometheus.HistogramVec
}

func newCollector(name string, read func() reading) *collector {
	c := &collector{read: read, descs: newDescs(name, reading{}.series())}
	c.forecast = prometheus.NewDesc("defter_forecast_hit_ratio", "The estimated hit ratio at a multiple of the present cap.",
		[]string{"scale"}, prometheus.Labels{"cache": name})
	c.loads = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:        "defter_load_duration_seconds",
		Help:        "The duration of loader calls, by outcome.",
		ConstLabels: prometheus.Labels{"cache": name},
		Buckets:     loadBuckets,
	}, []string{"outcome"})
	return c
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	c.descs.describe(ch)
	ch <- c.forecast
	c.loads.Describe(ch)
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	r := c.read()
	c.descs.collect(ch, r.series())
	for _, e := range r.forecast {
		ch <- prometheus.MustNewConstMetric(c.forecast, prometheus.GaugeValue, e.HitRatio, strconv.FormatFloat(e.Scale, 'g', -1, 64))
	}
	c.loads.Collect(ch)
}
