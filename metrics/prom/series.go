package prom

import "github.com/prometheus/client_golang/prometheus"

// A series is one figure of a cache or a tier, at one scrape.
type series struct {
	name, help string
	kind       prometheus.ValueType
	value      float64
	result     string // a label of lookups
	absent     bool
}

func counter(name string, value float64, help string) series {
	return series{name: name, help: help, kind: prometheus.CounterValue, value: value}
}

func gauge(name string, value float64, help string) series {
	return series{name: name, help: help, kind: prometheus.GaugeValue, value: value}
}

// descs describe a list of series, whose order never changes.
type descs []*prometheus.Desc

// newDescs makes the cache's name a constant label, which lets a registry hold many caches.
func newDescs(cache string, all []series) (d descs) {
	for _, s := range all {
		labels := prometheus.Labels{"cache": cache}
		if s.result != "" {
			labels["result"] = s.result
		}
		d = append(d, prometheus.NewDesc(s.name, s.help, nil, labels))
	}
	return d
}

func (d descs) describe(ch chan<- *prometheus.Desc) {
	for _, desc := range d {
		ch <- desc
	}
}

func (d descs) collect(ch chan<- prometheus.Metric, all []series) {
	for i, s := range all {
		if !s.absent {
			ch <- prometheus.MustNewConstMetric(d[i], s.kind, s.value)
		}
	}
}
