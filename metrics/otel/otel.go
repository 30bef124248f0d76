// Package otel exports a cache's statistics and load times as OpenTelemetry metrics.
//
// Every point has the attribute defter.cache.name, which holds the name given to [Register] or [RegisterTier].
// docs/monitoring.md lists the instruments.
package otel

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"
	"unicode/utf8"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/defter/defter"
)

const (
	scope = "github.com/defter/defter/metrics/otel"

	nameKey    = attribute.Key("defter.cache.name")
	resultKey  = attribute.Key("defter.cache.lookup.result")
	outcomeKey = attribute.Key("defter.cache.load.outcome")
	scaleKey   = attribute.Key("defter.cache.forecast.scale")
	errorKey   = attribute.Key("error.type")
)

// Cache is what Register needs of a cache. A [*defter.Cache] is one, and so are a page cache
// and the drop-ins in compat.
type Cache[K comparable, V any] interface {
	Stats() defter.Stats
	Config() defter.Config[K, V]
	Observe(defter.Observer[K]) (stop func())
}

// Register exports cache under name. A nil provider means the global one, which may be set later.
// Give each cache its own name: OpenTelemetry adds up the figures of caches that share one.
//
// The counters are read at each collection, so a hit costs nothing more. The provider keeps the
// cache alive until unregister is called.
func Register[K comparable, V any](provider metric.MeterProvider, name string, cache Cache[K, V]) (unregister func() error, err error) {
	if cache == nil {
		return nil, nilCacheError(name)
	}
	readCaps := func() caps {
		cfg := cache.Config()
		return caps{cfg.MaxEntries, cfg.MaxBytes, cfg.MaxWeight}
	}
	return register(provider, name, cache, readCaps, func(record loadRecorder) func() {
		return cache.Observe(defter.Observer[K]{Load: func(_ []K, took time.Duration, err error) { record(took, err) }})
	})
}

func nilCacheError(name string) error { return fmt.Errorf("otel: cache %q is nil", name) }

type loadRecorder func(took time.Duration, err error)

// register is the part of Register that is not generic, and so is compiled only once.
func register(provider metric.MeterProvider, name string, cache counted, readCaps func() caps, observe func(loadRecorder) (stop func())) (func() error, error) {
	meter, err := meterFor(provider, name)
	if err != nil {
		return nil, err
	}
	if v := reflect.ValueOf(cache); v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, nilCacheError(name)
	}
	recordLoad, err := newLoadRecorder(meter, name)
	if err != nil {
		return nil, fmt.Errorf("otel: register cache %q: %w", name, err)
	}
	registration, err := observeStats(meter, name, func() reading { return read(cache, readCaps()) })
	if err != nil {
		return nil, fmt.Errorf("otel: register cache %q: %w", name, err)
	}
	stop := observe(recordLoad)
	return sync.OnceValue(func() error {
		stop()
		return registration.Unregister()
	}), nil
}

// meterFor checks a cache's name, and returns the meter of provider, or of the global one if that is nil.
func meterFor(provider metric.MeterProvider, name string) (metric.Meter, error) {
	// An exporter would refuse every batch that held an invalid name, other metrics included.
	if name == "" || !utf8.ValidString(name) {
		return nil, fmt.Errorf("otel: the cache's name %q is empty or not UTF-8", name)
	}
	if provider == nil {
		provider = global.GetMeterProvider()
	}
	return provider.Meter(scope), nil
}

func newLoadRecorder(meter metric.Meter, name string) (loadRecorder, error) {
	histogram, err := meter.Float64Histogram("defter.cache.load.duration",
		metric.WithUnit("s"),
		metric.WithDescription("The duration of loader calls."),
		// From a nearby Redis to the default LoadTimeout. The SDK's own bounds suit milliseconds.
		metric.WithExplicitBucketBoundaries(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
	)
	outcome := func(word string, more ...attribute.KeyValue) metric.RecordOption {
		return metric.WithAttributes(append(more, nameKey.String(name), outcomeKey.String(word))...)
	}
	// error.type takes fixed words, since an error's own text may quote a key or a value.
	var (
		ok       = outcome("ok")
		notFound = outcome("not_found")
		panicked = outcome("error", errorKey.String("panic"))
		timedOut = outcome("error", errorKey.String("timeout"))
		other    = outcome("error", errorKey.String("_OTHER"))
	)
	return func(took time.Duration, err error) {
		attributes := other
		var p *defter.PanicError
		switch {
		case err == nil:
			attributes = ok
		case errors.As(err, &p):
			attributes = panicked
		case errors.Is(err, defter.ErrNotFound):
			attributes = notFound
		case errors.Is(err, context.DeadlineExceeded):
			attributes = timedOut
		}
		histogram.Record(context.Background(), took.Seconds(), attributes)
	}, err
}
