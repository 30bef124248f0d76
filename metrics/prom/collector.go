package prom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/defter/defter"
)

// loadBuckets run from a nearby Redis to the default LoadTimeout, in seconds.
var loadBuckets = []float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60}

// reading is a cache's state at one scrape.
type reading struct {
	defter.Stats
	maxEntries int
	maxBytes   int64
}

type series struct {
	name, help string
	kind       prometheus.ValueType
	value      float64
	result     string // a label of lookups
	absent     bool
}

func (r reading) series() []series {
	counter := func(name string, value float64, help string) series {
		return series{name: name, help: help, kind: prometheus.CounterValue, value: value}
	}
	gauge := func(name string, value float64, help string) series {
		return series{name: name, help: help, kind: prometheus.GaugeValue, value: value}
	}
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
	return []series{
		lookups("hit", r.Hits),
		lookups("miss", r.Misses),
		lookups("negative_hit", r.NegativeHits),
		lookups("stale_hit", r.StaleHits),
		counter("defter_loads_total", float64(r.Loads), "Loader calls that have ended."),
		counter("defter_load_errors_total", float64(r.LoadErrors), "Loads that failed. Not found is not a failure."),
		counter("defter_load_time_seconds_total", r.LoadTime.Seconds(), "Time spent in loaders."),
		counter("defter_coalesced_total", float64(r.Coalesced), "Lookups that joined a load already under way."),
		counter("defter_evictions_total", float64(r.Evictions), "Entries removed to make room."),
		counter("defter_expirations_total", float64(r.Expirations), "Entries removed after their deadline."),
		counter("defter_rejections_total", float64(r.Rejections), "Values refused for their size or for lack of room."),
		gauge("defter_entries", float64(r.Entries), "Values held."),
		gauge("defter_negative_entries", float64(r.Negatives), "Negative entries and remembered errors held."),
		gauge("defter_memory_bytes", float64(r.Bytes), "Heap kept alive; 0 unless MaxBytes or Size is set."),
		limit("defter_max_entries", float64(r.maxEntries), "The cap on entries, if there is one."),
		limit("defter_max_memory_bytes", float64(r.maxBytes), "The cap on memory, if there is one."),
	}
}

// collector reports one cache. Its name is a constant label, which lets a registry hold many.
type collector struct {
	read  func() reading
	descs []*prometheus.Desc // in the order of reading.series
	loads *prometheus.HistogramVec
}

func newCollector(name string, read func() reading) *collector {
	c := &collector{read: read}
	for _, s := range (reading{}).series() {
		labels := prometheus.Labels{"cache": name}
		if s.result != "" {
			labels["result"] = s.result
		}
		c.descs = append(c.descs, prometheus.NewDesc(s.name, s.help, nil, labels))
	}
	c.loads = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:        "defter_load_duration_seconds",
		Help:        "The duration of loader calls, by outcome.",
		ConstLabels: prometheus.Labels{"cache": name},
		Buckets:     loadBuckets,
	}, []string{"outcome"})
	return c
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		ch <- desc
	}
	c.loads.Describe(ch)
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	for i, s := range c.read().series() {
		if !s.absent {
			ch <- prometheus.MustNewConstMetric(c.descs[i], s.kind, s.value)
		}
	}
	c.loads.Collect(ch)
}
