package otel

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/metric"

	"github.com/defter/defter"
)

// reading is a cache's state at one collection.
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

// observeStats has meter call read at each collection.
func observeStats(meter metric.Meter, name string, read func() reading) (metric.Registration, error) {
	in := instruments{meter: meter}
	var (
		lookups           = in.counter("defter.cache.lookups", "{lookup}", "Lookups, by result.")
		errorHits         = in.counter("defter.cache.lookup.error_hits", "{lookup}", "The negative hits that a remembered error answered.")
		fallbackHits      = in.counter("defter.cache.lookup.fallback_hits", "{lookup}", "The stale hits that stood in for a load that failed or took too long.")
		bypassed          = in.counter("defter.cache.bypassed", "{request}", "Requests that a page cache passed on without a lookup.")
		loads             = in.counter("defter.cache.loads", "{load}", "Loader calls that have ended.")
		loadErrors        = in.counter("defter.cache.load.errors", "{error}", "Loads that failed. Not found is not a failure.")
		abandoned         = in.counter("defter.cache.load.abandoned", "{load}", "Loads that their callers gave up on.")
		loadTime          = in.seconds("defter.cache.load.time", "Time spent in loaders.")
		loading           = in.level("defter.cache.load.active", "{load}", "Loads under way.")
		queued            = in.level("defter.cache.load.queued", "{load}", "Loads that wait for their turn under MaxLoads.")
		oldestLoad        = in.gauge("defter.cache.load.oldest_age", "s", "The age of the oldest load under way, or 0.")
		coalesced         = in.counter("defter.cache.lookup.coalesced", "{lookup}", "Lookups that joined a load already under way.")
		evictions         = in.counter("defter.cache.evictions", "{eviction}", "Entries removed to make room.")
		expirations       = in.counter("defter.cache.expirations", "{expiration}", "Entries removed after their deadline.")
		rejections        = in.counter("defter.cache.rejections", "{rejection}", "Values refused for their size or for lack of room.")
		entries           = in.level("defter.cache.entry.count", "{entry}", "Values held.")
		negatives         = in.level("defter.cache.negative_entry.count", "{entry}", "Negative entries and remembered errors held.")
		negativeEvictions = in.counter("defter.cache.negative_entry.evictions", "{eviction}", "Negative entries and remembered errors removed to make room.")
		entryLimit        = in.level("defter.cache.entry.limit", "{entry}", "The cap on entries, if there is one.")
		memory            = in.level("defter.cache.memory.usage", "By", "Heap kept alive; 0 unless MaxBytes or Size is set.")
		memoryLimit       = in.level("defter.cache.memory.limit", "By", "The cap on memory, if there is one.")
		weight            = in.level("defter.cache.weight.usage", "{weight}", "The weight held; 0 unless MaxWeight is set.")
		weightLimit       = in.level("defter.cache.weight.limit", "{weight}", "The cap on weight, if there is one.")
		weightAdded       = in.counter("defter.cache.weight.added", "{weight}", "The weight of the values stored; 0 unless MaxWeight is set.")
		weightEvicted     = in.counter("defter.cache.weight.evicted", "{weight}", "The weight of the values evicted; 0 unless MaxWeight is set.")
		forecast          = in.gauge("defter.cache.forecast.hit_ratio", "1", "The estimated hit ratio at a multiple of the present cap.")
	)
	if in.err != nil {
		return nil, in.err
	}

	cache := metric.WithAttributes(nameKey.String(name))
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		r := read()
		for result, n := range map[string]uint64{"hit": r.Hits, "miss": r.Misses, "negative_hit": r.NegativeHits, "stale_hit": r.StaleHits} {
			o.ObserveInt64(lookups, int64(n), cache, metric.WithAttributes(resultKey.String(result)))
		}
		o.ObserveInt64(errorHits, int64(r.ErrorHits), cache)
		o.ObserveInt64(fallbackHits, int64(r.FallbackHits), cache)
		o.ObserveInt64(loads, int64(r.Loads), cache)
		o.ObserveInt64(loadErrors, int64(r.LoadErrors), cache)
		o.ObserveInt64(abandoned, int64(r.AbandonedLoads), cache)
		o.ObserveFloat64(loadTime, r.LoadTime.Seconds(), cache)
		o.ObserveInt64(loading, int64(r.Loading), cache)
		o.ObserveInt64(queued, int64(r.Queued), cache)
		o.ObserveFloat64(oldestLoad, r.OldestLoad.Seconds(), cache)
		o.ObserveInt64(coalesced, int64(r.Coalesced), cache)
		o.ObserveInt64(evictions, int64(r.Evictions), cache)
		o.ObserveInt64(expirations, int64(r.Expirations), cache)
		o.ObserveInt64(rejections, int64(r.Rejections), cache)
		o.ObserveInt64(entries, int64(r.Entries), cache)
		o.ObserveInt64(negatives, int64(r.Negatives), cache)
		o.ObserveInt64(negativeEvictions, int64(r.NegativeEvictions), cache)
		o.ObserveInt64(memory, r.Bytes, cache)
		o.ObserveInt64(weight, r.Weight, cache)
		o.ObserveInt64(weightAdded, int64(r.WeightAdded), cache)
		o.ObserveInt64(weightEvicted, int64(r.WeightEvicted), cache)
		if r.bypassed != nil {
			o.ObserveInt64(bypassed, int64(*r.bypassed), cache)
		}
		if r.maxEntries > 0 {
			o.ObserveInt64(entryLimit, int64(r.maxEntries), cache)
		}
		if r.maxBytes > 0 {
			o.ObserveInt64(memoryLimit, r.maxBytes, cache)
		}
		if r.maxWeight > 0 {
			o.ObserveInt64(weightLimit, r.maxWeight, cache)
		}
		for _, e := range r.forecast {
			o.ObserveFloat64(forecast, e.HitRatio, cache, metric.WithAttributes(scaleKey.Float64(e.Scale)))
		}
		return nil
	}, in.all...)
}

// instruments makes observable instruments, and gathers them and their errors.
type instruments struct {
	meter metric.Meter
	all   []metric.Observable
	err   error
}

func (in *instruments) add(instrument metric.Observable, err error) {
	in.all, in.err = append(in.all, instrument), errors.Join(in.err, err)
}

func (in *instruments) counter(name, unit, description string) metric.Int64Observable {
	c, err := in.meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.add(c, err)
	return c
}

// level is an UpDownCounter rather than a gauge, because its sum over caches makes sense.
func (in *instruments) level(name, unit, description string) metric.Int64Observable {
	c, err := in.meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.add(c, err)
	return c
}

func (in *instruments) seconds(name, description string) metric.Float64Observable {
	c, err := in.meter.Float64ObservableCounter(name, metric.WithUnit("s"), metric.WithDescription(description))
	in.add(c, err)
	return c
}

func (in *instruments) gauge(name, unit, description string) metric.Float64Observable {
	g, err := in.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.add(g, err)
	return g
}
