// Package prom exports a cache's statistics and load times to Prometheus.
//
// Every series has the label cache, which holds the name given to [Register] or [RegisterTier].
// docs/monitoring.md lists them.
package prom

import (
	"errors"
	"fmt"
	"reflect"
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
	if cache == nil {
		return nil, nilCacheError(name)
	}
	readCaps := func() caps {
		cfg := cache.Config()
		return caps{cfg.MaxEntries, cfg.MaxBytes, cfg.MaxWeight}
	}
	return register(registerer, name, cache, readCaps, func(record loadRecorder) func() {
		return cache.Observe(defter.Observer[K]{Load: func(_ []K, took time.Duration, err error) { record(took, err) }})
	})
}

func nilCacheError(name string) error { return fmt.Errorf("prom: cache %q is nil", name) }

type loadRecorder func(took time.Duration, err error)

// register is the part of Register that is not generic, and so is compiled only once.
func register(registerer prometheus.Registerer, name string, cache counted, readCaps func() caps, observe func(loadRecorder) (stop func())) (func(), error) {
	if v := reflect.ValueOf(cache); v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, nilCacheError(name)
	}
	if name == "" {
		return nil, errors.New("prom: the cache's name is empty")
	}
	c := newCollector(name, func() reading { return read(cache, readCaps()) })
	remove, err := add(registerer, c)
	if err != nil {
		return nil, fmt.Errorf("prom: register cache %q: %w", name, err)
	}
	stop := observe(newLoadRecorder(c.loads))
	return sync.OnceFunc(func() {
		stop()
		remove()
	}), nil
}

func newLoadRecorder(loads *prometheus.HistogramVec) loadRecorder {
	// Made now, so that each series starts from zero and rate() sees the first load.
	ok := loads.WithLabelValues("ok")
	notFound := loads.WithLabelValues("not_found")
	failed := loads.WithLabelValues("error")
	return func(took time.Duration, err error) {
		_, panicked := errors.AsType[*defter.PanicError](err)
		switch {
		case err == nil:
			ok.Observe(took.Seconds())
		case errors.Is(err, defter.ErrNotFound) && !panicked:
			notFound.Observe(took.Seconds())
		default:
			failed.Observe(took.Seconds())
		}
	}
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
