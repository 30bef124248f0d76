package prom

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

func newCache(t *testing.T, cfg defter.Config[string, int]) *defter.Cache[string, int] {
	t.Helper()
	cache, err := defter.New(cfg)
	require.NoError(t, err)
	return cache
}

// scrape returns one cache's series, each named by its metric and the values of its other labels.
func scrape(t *testing.T, registry prometheus.Gatherer, cache string) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	got := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name, owner := family.GetName(), ""
			for _, label := range m.GetLabel() {
				if label.GetName() == "cache" {
					owner = label.GetValue()
				} else {
					name += fmt.Sprintf("{%s=%s}", label.GetName(), label.GetValue())
				}
			}
			switch h := m.GetHistogram(); {
			case owner != cache:
			case h != nil:
				got[name+" count"], got[name+" sum"] = float64(h.GetSampleCount()), h.GetSampleSum()
			case m.GetCounter() != nil:
				got[name] = m.GetCounter().GetValue()
			default:
				got[name+" gauge"] = m.GetGauge().GetValue()
			}
		}
	}
	return got
}

func TestEveryFieldOfStatsIsExported(t *testing.T) {
	names := map[string]string{
		"Hits":              "defter_lookups_total{result=hit}",
		"Misses":            "defter_lookups_total{result=miss}",
		"NegativeHits":      "defter_lookups_total{result=negative_hit}",
		"StaleHits":         "defter_lookups_total{result=stale_hit}",
		"ErrorHits":         "defter_error_hits_total",
		"Loading":           "defter_loads_in_flight gauge",
		"Queued":            "defter_loads_queued gauge",
		"OldestLoad":        "defter_oldest_load_age_seconds gauge",
		"Loads":             "defter_loads_total",
		"LoadErrors":        "defter_load_errors_total",
		"LoadTime":          "defter_load_time_seconds_total",
		"Coalesced":         "defter_coalesced_total",
		"Evictions":         "defter_evictions_total",
		"Expirations":       "defter_expirations_total",
		"Rejections":        "defter_rejections_total",
		"Entries":           "defter_entries gauge",
		"Negatives":         "defter_negative_entries gauge",
		"FallbackHits":      "defter_fallback_hits_total",
		"AbandonedLoads":    "defter_loads_abandoned_total",
		"NegativeEvictions": "defter_negative_evictions_total",
		"Weight":            "defter_weight gauge",
		"WeightAdded":       "defter_weight_added_total",
		"WeightEvicted":     "defter_weight_evicted_total",
		"Bytes":             "defter_memory_bytes gauge",
	}
	var r reading
	want := map[string]float64{}
	for field, value := range reflect.ValueOf(&r.Stats).Elem().Fields() {
		require.Contains(t, names, field.Name, "a field of Stats has no metric")
		n := int64(len(want) + 1)
		want[names[field.Name]] = float64(n)
		if field.Type == reflect.TypeFor[time.Duration]() {
			n *= int64(time.Second)
		}
		value.Set(reflect.ValueOf(n).Convert(field.Type))
	}
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(newCollector("c", func() reading { return r })))
	assert.Equal(t, want, scrape(t, registry, "c"))
}

func TestPromlintFindsNothing(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	_, err := Register(registry, "c", newCache(t, defter.Config[string, int]{MaxEntries: 10, MaxBytes: 1 << 20}))
	require.NoError(t, err)
	requireLintFree(t, registry)
}

func TestLoadTimesByOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		cache := newCache(t, defter.Config[string, int]{MaxEntries: 10})
		_, err := Register(registry, "c", cache)
		require.NoError(t, err)
		for i, result := range []error{nil, nil, fmt.Errorf("row: %w", defter.ErrNotFound), errors.New("down")} {
			_, err := cache.GetOrLoad(t.Context(), fmt.Sprint(i), func(context.Context, string) (int, error) {
				time.Sleep(time.Second << i)
				return 0, result
			})
			require.Equal(t, result == nil, err == nil)
		}
		synctest.Wait()
		assert.Subset(t, scrape(t, registry, "c"), map[string]float64{
			"defter_load_duration_seconds{outcome=ok} count":        2,
			"defter_load_duration_seconds{outcome=ok} sum":          3,
			"defter_load_duration_seconds{outcome=not_found} count": 1,
			"defter_load_duration_seconds{outcome=not_found} sum":   4,
			"defter_load_duration_seconds{outcome=error} count":     1,
			"defter_load_duration_seconds{outcome=error} sum":       8,
			"defter_loads_total":             4,
			"defter_load_errors_total":       1,
			"defter_load_time_seconds_total": 15,
		})
	})
}

func TestAPanicIsAnErrorWhateverItWraps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		cache := newCache(t, defter.Config[string, int]{MaxEntries: 10})
		_, err := Register(registry, "c", cache)
		require.NoError(t, err)
		_, err = cache.GetOrLoad(t.Context(), "k", func(context.Context, string) (int, error) { panic(defter.ErrNotFound) })
		require.Error(t, err)
		synctest.Wait()
		assert.Subset(t, scrape(t, registry, "c"), map[string]float64{
			"defter_load_duration_seconds{outcome=not_found} count": 0,
			"defter_load_duration_seconds{outcome=error} count":     1,
		})
	})
}

func TestWeightCap(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	cache := newCache(t, defter.Config[string, int]{MaxWeight: 100})
	_, err := Register(registry, "c", cache)
	require.NoError(t, err)
	require.NoError(t, cache.SetWith("k", 1, defter.Options{Weight: 7}))
	require.NoError(t, cache.SetMaxWeight(50))
	got := scrape(t, registry, "c")
	assert.Subset(t, got, map[string]float64{"defter_weight gauge": 7, "defter_max_weight gauge": 50})
	assert.NotContains(t, got, "defter_max_memory_bytes gauge")
	requireLintFree(t, registry)
}

func TestCachesSideBySide(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	const odd = "b\"}\n\\"
	a := newCache(t, defter.Config[string, int]{MaxEntries: 10})
	b := newCache(t, defter.Config[string, int]{MaxEntries: defter.Unlimited, MaxBytes: 1 << 20})
	for name, cache := range map[string]*defter.Cache[string, int]{"a": a, odd: b} {
		_, err := Register(registry, name, cache)
		require.NoError(t, err)
	}
	require.NoError(t, a.Set("k", 1))
	require.NoError(t, a.SetMaxEntries(20))

	gotA, gotB := scrape(t, registry, "a"), scrape(t, registry, odd)
	assert.Subset(t, gotA, map[string]float64{"defter_entries gauge": 1, "defter_max_entries gauge": 20})
	assert.Subset(t, gotB, map[string]float64{"defter_entries gauge": 0, "defter_max_memory_bytes gauge": 1 << 20})
	assert.NotContains(t, gotA, "defter_max_memory_bytes gauge")
	assert.NotContains(t, gotB, "defter_max_entries gauge")
}

func TestUnregisterFreesTheName(t *testing.T) {
	cache := newCache(t, defter.Config[string, int]{MaxEntries: 10})
	first, err := Register(nil, "c", cache)
	require.NoError(t, err)
	_, err = Register(nil, "c", cache)
	require.ErrorAs(t, err, &prometheus.AlreadyRegisteredError{})
	require.ErrorContains(t, err, `"c"`)

	first()
	assert.Empty(t, scrape(t, prometheus.DefaultGatherer, "c"))

	second, err := Register(nil, "c", cache)
	require.NoError(t, err)
	defer second()
	first()
	assert.Contains(t, scrape(t, prometheus.DefaultGatherer, "c"), "defter_loads_total")
}

func TestBadArguments(t *testing.T) {
	registry := prometheus.NewRegistry()
	cache := newCache(t, defter.Config[string, int]{MaxEntries: 10})
	_, err := Register(registry, "", cache)
	require.ErrorContains(t, err, "name is empty")
	_, err = Register(registry, "\xff", cache)
	require.ErrorContains(t, err, "UTF-8")
	_, err = Register(registry, "c", (*defter.Cache[int, int])(nil))
	require.ErrorContains(t, err, "is nil")
}
