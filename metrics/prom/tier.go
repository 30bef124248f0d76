package prom

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/defter/defter/tier"
)

// RegisterTier exports a shared tier, such as a *redistier.Tier, as [Register] exports a cache.
// Give it the name of its local cache, which is registered on its own.
func RegisterTier(registerer prometheus.Registerer, name string, shared tier.Source) (unregister func(), err error) {
	if name == "" {
		return nil, errors.New("prom: the tier's name is empty")
	}
	if v := reflect.ValueOf(shared); shared == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, fmt.Errorf("prom: tier %q is nil", name)
	}
	unregister, err = add(registerer, &tierCollector{shared.Stats, newDescs(name, tierSeries(tier.Stats{}))})
	if err != nil {
		return nil, fmt.Errorf("prom: register tier %q: %w", name, err)
	}
	return unregister, nil
}

func tierSeries(s tier.Stats) []series {
	degraded := gauge("defter_tier_degraded", 0, "1 while the server is out of reach, others' writes go unheard, or invalidations are pending.")
	if s.Degraded {
		degraded.value = 1
	}
	return []series{
		counter("defter_tier_hits_total", float64(s.SharedHits), "Local misses that the shared server answered."),
		counter("defter_tier_loads_total", float64(s.Loads), "Keys that went to the loader."),
		counter("defter_tier_lease_waits_total", float64(s.LeaseWaits), "Local misses that waited for another instance."),
		counter("defter_tier_unreadable_total", float64(s.Unreadable), "Records that could not be read, and counted as misses."),
		counter("defter_tier_unshared_total", float64(s.Unshared), "Loaded values that were too large to share, or could not be encoded."),
		counter("defter_tier_errors_total", float64(s.Errors), "Failed calls to the shared server, and lost subscriptions."),
		counter("defter_tier_resyncs_total", float64(s.Resyncs), "Times the local cache was dropped because an invalidation may have been missed."),
		gauge("defter_tier_pending_invalidations", float64(s.Pending), "Invalidations that the shared server has yet to get."),
		degraded,
	}
}

type tierCollector struct {
	read  func() tier.Stats
	descs descs
}

func (c *tierCollector) Describe(ch chan<- *prometheus.Desc) { c.descs.describe(ch) }

func (c *tierCollector) Collect(ch chan<- prometheus.Metric) {
	c.descs.collect(ch, tierSeries(c.read()))
}
