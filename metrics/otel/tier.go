package otel

import (
	"context"
	"fmt"
	"reflect"
	"sync"

	"go.opentelemetry.io/otel/metric"

	"github.com/defter/defter/tier"
)

// RegisterTier exports a shared tier, such as a *redistier.Tier, as [Register] exports a cache.
// Give it the name of its local cache, which is registered on its own.
func RegisterTier(provider metric.MeterProvider, name string, shared tier.Source) (unregister func() error, err error) {
	meter, err := meterFor(provider, name)
	if err != nil {
		return nil, err
	}
	if v := reflect.ValueOf(shared); shared == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, fmt.Errorf("otel: tier %q is nil", name)
	}
	registration, err := observeTier(meter, name, shared.Stats)
	if err != nil {
		return nil, fmt.Errorf("otel: register tier %q: %w", name, err)
	}
	return sync.OnceValue(registration.Unregister), nil
}

func observeTier(meter metric.Meter, name string, read func() tier.Stats) (metric.Registration, error) {
	in := instruments{meter: meter}
	var (
		hits       = in.counter("defter.tier.hits", "{lookup}", "Local misses that the shared server answered.")
		loads      = in.counter("defter.tier.loads", "{key}", "Keys that went to the loader.")
		leaseWaits = in.counter("defter.tier.lease_waits", "{lookup}", "Local misses that waited for another instance.")
		unreadable = in.counter("defter.tier.unreadable", "{record}", "Records that could not be read, and counted as misses.")
		unshared   = in.counter("defter.tier.unshared", "{value}", "Loaded values that were too large to share, or could not be encoded.")
		failures   = in.counter("defter.tier.errors", "{error}", "Failed calls to the shared server, and lost subscriptions.")
		resyncs    = in.counter("defter.tier.resyncs", "{resync}", "Times the local cache was dropped because an invalidation may have been missed.")
		pending    = in.level("defter.tier.invalidation.pending", "{invalidation}", "Invalidations that the shared server has yet to get.")
		degraded   = in.level("defter.tier.degraded", "{tier}", "1 while the server is out of reach, others' writes go unheard, or invalidations are pending.")
	)
	if in.err != nil {
		return nil, in.err
	}

	cache := metric.WithAttributes(nameKey.String(name))
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		s := read()
		o.ObserveInt64(hits, int64(s.SharedHits), cache)
		o.ObserveInt64(loads, int64(s.Loads), cache)
		o.ObserveInt64(leaseWaits, int64(s.LeaseWaits), cache)
		o.ObserveInt64(unreadable, int64(s.Unreadable), cache)
		o.ObserveInt64(unshared, int64(s.Unshared), cache)
		o.ObserveInt64(failures, int64(s.Errors), cache)
		o.ObserveInt64(resyncs, int64(s.Resyncs), cache)
		o.ObserveInt64(pending, int64(s.Pending), cache)
		if s.Degraded {
			o.ObserveInt64(degraded, 1, cache)
		} else {
			o.ObserveInt64(degraded, 0, cache)
		}
		return nil
	}, in.all...)
}
