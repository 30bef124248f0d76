package otel

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/defter/defter"
)

// backend is the real SDK, read on demand.
type backend struct {
	*sdk.MeterProvider
	reader *sdk.ManualReader
}

func newBackend() backend {
	reader := sdk.NewManualReader()
	return backend{sdk.NewMeterProvider(sdk.WithReader(reader)), reader}
}

// collect returns one cache's points, named as "instrument attribute-values unit kind".
func (b backend) collect(t *testing.T, cache string) map[string]float64 {
	t.Helper()
	var data metricdata.ResourceMetrics
	require.NoError(t, b.reader.Collect(t.Context(), &data))
	got := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(attributes attribute.Set, kind string, value float64) {
				words := []string{strings.TrimPrefix(m.Name, "defter.cache.")}
				for _, a := range attributes.ToSlice() {
					if a.Key != "defter.cache.name" {
						words = append(words, a.Value.String())
					} else if a.Value.AsString() != cache {
						return
					}
				}
				got[strings.Join(append(words, m.Unit, kind), " ")] = value
			}
			kinds := map[bool]string{true: "counter", false: "updown"}
			switch d := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range d.DataPoints {
					add(p.Attributes, kinds[d.IsMonotonic], float64(p.Value))
				}
			case metricdata.Sum[float64]:
				for _, p := range d.DataPoints {
					add(p.Attributes, kinds[d.IsMonotonic], p.Value)
				}
			case metricdata.Gauge[float64]:
				for _, p := range d.DataPoints {
					add(p.Attributes, "gauge", p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range d.DataPoints {
					add(p.Attributes, "sum", p.Sum)
				}
			}
		}
	}
	return got
}

func registered(t *testing.T, b backend, name string, cfg defter.Config[string, int]) (*defter.Cache[string, int], func() error) {
	t.Helper()
	cache, err := defter.New(cfg)
	require.NoError(t, err)
	unregister, err := Register(b, name, cache)
	require.NoError(t, err)
	return cache, unregister
}

func TestEveryFieldOfStatsIsExported(t *testing.T) {
	points := map[string]string{
		"Hits":              "lookups hit {lookup} counter",
		"Misses":            "lookups miss {lookup} counter",
		"NegativeHits":      "lookups negative_hit {lookup} counter",
		"StaleHits":         "lookups stale_hit {lookup} counter",
		"ErrorHits":         "lookup.error_hits {lookup} counter",
		"Loading":           "load.active {load} updown",
		"Queued":            "load.queued {load} updown",
		"OldestLoad":        "load.oldest_age s gauge",
		"Loads":             "loads {load} counter",
		"LoadErrors":        "load.errors {error} counter",
		"LoadTime":          "load.time s counter",
		"Coalesced":         "lookup.coalesced {lookup} counter",
		"Evictions":         "evictions {eviction} counter",
		"Expirations":       "expirations {expiration} counter",
		"Rejections":        "rejections {rejection} counter",
		"Entries":           "entry.count {entry} updown",
		"Negatives":         "negative_entry.count {entry} updown",
		"FallbackHits":      "lookup.fallback_hits {lookup} counter",
		"AbandonedLoads":    "load.abandoned {load} counter",
		"NegativeEvictions": "negative_entry.evictions {eviction} counter",
		"Weight":            "weight.usage {weight} updown",
		"WeightAdded":       "weight.added {weight} counter",
		"WeightEvicted":     "weight.evicted {weight} counter",
		"Bytes":             "memory.usage By updown",
	}
	var stats defter.Stats
	want := map[string]float64{}
	for i, field := range reflect.VisibleFields(reflect.TypeOf(stats)) {
		require.Contains(t, points, field.Name, "a field of Stats has no instrument")
		want[points[field.Name]] = float64(i + 1)
		n := time.Duration(i + 1)
		if field.Type == reflect.TypeOf(n) {
			n *= time.Second
		}
		reflect.ValueOf(&stats).Elem().Field(i).Set(reflect.ValueOf(n).Convert(field.Type))
	}
	b := newBackend()
	_, err := observeStats(b.Meter(scope), "c", func() reading { return reading{Stats: stats} })
	require.NoError(t, err)
	assert.Equal(t, want, b.collect(t, "c"))
}

func TestLoadTimesByOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend()
		cache, unregister := registered(t, b, "c", defter.Config[string, int]{MaxEntries: 10})
		load := func(seconds time.Duration, result func(context.Context) error) {
			_, _ = cache.GetOrLoad(t.Context(), seconds.String(), func(ctx context.Context, _ string) (int, error) {
				time.Sleep(seconds * time.Second)
				return 0, result(ctx)
			})
			synctest.Wait()
		}
		load(1, func(context.Context) error { return nil })
		load(2, func(context.Context) error { return fmt.Errorf("row: %w", defter.ErrNotFound) })
		load(3, func(context.Context) error { return errors.New("down") })
		load(4, func(context.Context) error { panic("boom") })
		load(5, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		want := map[string]float64{
			"load.duration ok s sum":            1,
			"load.duration not_found s sum":     2,
			"load.duration error _OTHER s sum":  3,
			"load.duration error panic s sum":   4,
			"load.duration error timeout s sum": 60,
		}
		assert.Subset(t, b.collect(t, "c"), want)

		// The SDK keeps a histogram's totals, but they stop growing, and all else goes.
		require.NoError(t, unregister())
		require.NoError(t, unregister())
		load(6, func(context.Context) error { return nil })
		assert.Equal(t, want, b.collect(t, "c"))
	})
}

func TestWeightCap(t *testing.T) {
	b := newBackend()
	cache, _ := registered(t, b, "c", defter.Config[string, int]{MaxWeight: 100})
	require.NoError(t, cache.SetWith("k", 1, defter.Options{Weight: 7}))
	require.NoError(t, cache.SetMaxWeight(50))
	got := b.collect(t, "c")
	assert.Subset(t, got, map[string]float64{"weight.usage {weight} updown": 7, "weight.limit {weight} updown": 50})
	assert.NotContains(t, got, "memory.limit By updown")
}

func TestCachesSideBySide(t *testing.T) {
	b := newBackend()
	counted, _ := registered(t, b, "counted", defter.Config[string, int]{MaxEntries: 10})
	_, unregister := registered(t, b, "weighed", defter.Config[string, int]{MaxBytes: 1 << 20})
	require.NoError(t, counted.Set("k", 1))
	require.NoError(t, counted.SetMaxEntries(20))
	assert.Subset(t, b.collect(t, "weighed"), map[string]float64{"entry.count {entry} updown": 0, "memory.limit By updown": 1 << 20})

	require.NoError(t, unregister())
	assert.Empty(t, b.collect(t, "weighed"))
	assert.Subset(t, b.collect(t, "counted"), map[string]float64{"entry.count {entry} updown": 1, "entry.limit {entry} updown": 20})
}

func TestNilMeansTheGlobalProvider(t *testing.T) {
	b := newBackend()
	global.SetMeterProvider(b)
	cache, err := defter.New(defter.Config[int, int]{MaxEntries: 10})
	require.NoError(t, err)
	_, err = Register(nil, "c", cache)
	require.NoError(t, err)
	assert.Contains(t, b.collect(t, "c"), "loads {load} counter")
}

func TestBadArguments(t *testing.T) {
	for name, want := range map[string]string{"": "empty", "\xff": "UTF-8", "c": "is nil"} {
		_, err := Register(newBackend(), name, (*defter.Cache[int, int])(nil))
		assert.ErrorContains(t, err, want)
	}
}
