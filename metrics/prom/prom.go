// Package prom exports a cache's statistics and load times to Prometheus.
//
// Every series has the label cache, which holds the name given to [Register] or [RegisterTier].
// docs/monitoring.md lists them.
package prom

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/defter/defter"
)

// Cache is what Register needs of a cache. A [*defter.Cache] is one, and so are a page cache
// and the drop-ins in compat.
type Cache[K comparable, V any] interface {
	Stats() defter.Stats
	Config() defter.Config[K, V]
	Observe(defter.Observer[K]) (stop func())
}

// Register exports cache under name. A nil registerer means [prometheus.DefaultRegisterer].
// If the name is taken, the error wraps a [prometheus.AlreadyRegisteredError].
//
// The counters are read at each scrape, so a hit costs nothing more. The registerer keeps the
// cache alive until unregister is called, which removes its series and frees its name.
func Register[K comparable, V any](registerer prometheus.Registerer, name string, cache Cache[K, V]) (unregister func(), err error) {
	if name == "" {
		return nil, errors.New("prom: the cache's name is empty")
	}
	if cache == nil || cache == (*defter.Cache[K, V])(nil) {
		return nil, fmt.Errorf("prom: cache %q is nil", name)
	}
	c := newCollector(name, func() reading { return read(cache) })
	remove, err := add(registerer, c)
	if err != nil {
		return nil, fmt.Errorf("prom: register cache %q: %w", name, err)
	}

	// Made now, so that each series starts from zero and rate() sees the first load.
	ok := c.loads.WithLabelValues("ok")
	notFound := c.loads.WithLabelValues("not_found")
	failed := c.loads.WithLabelValues("error")
	stop := cache.Observe(defter.Observer[K]{
		Load: func(_ []K, took time.Duration, err error) {
			switch {
			case err == nil:
				ok.Observe(took.Seconds())
			case errors.Is(err, defter.ErrNotFound):
				notFound.Observe(took.Seconds())
			default:
				failed.Observe(took.Seconds())
			}
		},
	})
	return sync.OnceFunc(func() {
		stop()
		remove()
	}), nil
}

// add registers c with registerer, or with the default one if that is nil.
func add(registerer prometheus.Registerer, c prometheus.Collector) (remove func(), err error) {
	if registerer == nil {
		registerer = prometheus.DefaultRegisterer
	}
	if err := registerer.Register(c); err != nil {
		return nil, err
	}
	// Once only: a second call would unregister whatever has taken the name since.
	return sync.OnceFunc(func() { registerer.Unregister(c) }), nil
}
