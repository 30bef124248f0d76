package dashboard

import (
	"iter"
	"time"

	"github.com/defter/defter"
)

// Cache is what a dashboard needs of a cache. A [*defter.Cache] is one, and so are a page cache
// and the drop-ins in compat.
type Cache[K comparable, V any] interface {
	Stats() defter.Stats
	Config() defter.Config[K, V]
	Observe(defter.Observer[K]) (stop func())
}

// A source is a Cache without its types. Every user's package compiles the generic code again, so all
// of that is in New and in this file.
type source struct {
	cache   interface{ Stats() defter.Stats }
	config  func() settings
	observe func(*recorder) (stop func())
	running iter.Seq2[any, time.Duration] // nil if the cache does not list its loads
}

// settings are what the dashboard reads of a defter.Config.
type settings struct {
	maxEntries             int
	maxBytes, maxWeight    int64
	disableStats, forecast bool
}

func sourceOf[K comparable, V any](cache Cache[K, V], group func(K) string) source {
	s := source{cache: cache}
	s.config = func() settings {
		c := cache.Config()
		return settings{c.MaxEntries, c.MaxBytes, c.MaxWeight, c.DisableStats, c.Forecast}
	}
	s.observe = func(r *recorder) func() {
		o := defter.Observer[K]{Load: func(keys []K, took time.Duration, err error) {
			r.addLoad(len(keys), func(i int) any { return keys[i] }, took, err)
		}}
		if group != nil {
			o.Miss = func(key K) { r.countMiss(groupName(group(key))) }
		}
		return cache.Observe(o)
	}
	if lister, ok := cache.(interface {
		RunningLoads() iter.Seq2[K, time.Duration]
	}); ok {
		s.running = func(yield func(any, time.Duration) bool) {
			lister.RunningLoads()(func(key K, took time.Duration) bool { return yield(key, took) })
		}
	}
	return s
}
