package prom

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/pagecache"
	"github.com/defter/defter/tier"
)

func requireLintFree(t *testing.T, registry prometheus.Gatherer) {
	t.Helper()
	families, err := registry.Gather()
	require.NoError(t, err)
	require.NotEmpty(t, families)
	problems, err := promlint.NewWithMetricFamilies(families).Lint()
	require.NoError(t, err)
	require.Empty(t, problems)
}

type fixedTier tier.Stats

func (f *fixedTier) Stats() tier.Stats { return tier.Stats(*f) }

func TestTier(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	shared := &fixedTier{SharedHits: 2, Loads: 3, LeaseWaits: 4, Unreadable: 5, Unshared: 6, Errors: 7, Resyncs: 8, Pending: 9, Degraded: true}
	unregister, err := RegisterTier(registry, "c", shared)
	require.NoError(t, err)
	got := scrape(t, registry, "c")
	assert.Equal(t, map[string]float64{
		"defter_tier_hits_total": 2, "defter_tier_loads_total": 3, "defter_tier_lease_waits_total": 4,
		"defter_tier_unreadable_total": 5, "defter_tier_unshared_total": 6, "defter_tier_errors_total": 7,
		"defter_tier_resyncs_total": 8, "defter_tier_pending_invalidations gauge": 9, "defter_tier_degraded gauge": 1,
	}, got)
	assert.Len(t, got, reflect.TypeFor[tier.Stats]().NumField()-1, "every field but LastError has a metric")
	requireLintFree(t, registry)

	shared.Degraded = false
	_, err = Register(registry, "c", newCache(t, defter.Config[string, int]{MaxEntries: 10}))
	require.NoError(t, err, "a tier shares its cache's name")
	assert.Subset(t, scrape(t, registry, "c"), map[string]float64{"defter_tier_degraded gauge": 0, "defter_max_entries gauge": 10})

	for want, name := range map[string]string{"is empty": "", "duplicate": "c"} {
		_, err = RegisterTier(registry, name, shared)
		require.ErrorContains(t, err, want)
	}
	_, err = RegisterTier(registry, "d", (*fixedTier)(nil))
	require.ErrorContains(t, err, "is nil")

	unregister()
	assert.NotContains(t, scrape(t, registry, "c"), "defter_tier_degraded gauge")
}

func TestPageCache(t *testing.T) {
	pages, err := pagecache.New(pagecache.Config{MaxBytes: 1 << 20})
	require.NoError(t, err)
	registry := prometheus.NewPedanticRegistry()
	_, err = Register(registry, "pages", pages)
	require.NoError(t, err)

	site := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=600")
		w.WriteHeader(http.StatusOK)
	}))
	for _, method := range []string{http.MethodPost, http.MethodGet, http.MethodGet, http.MethodGet} {
		site.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, "/", nil))
	}
	assert.Subset(t, scrape(t, registry, "pages"), map[string]float64{
		"defter_lookups_total{result=hit}": 2, "defter_lookups_total{result=miss}": 1, "defter_bypassed_total": 1,
		"defter_load_duration_seconds{outcome=ok} count": 1,
		"defter_memory_bytes gauge":                      float64(pages.Bytes()),
		"defter_max_memory_bytes gauge":                  1 << 20,
	})
	requireLintFree(t, registry)
}

func TestForecast(t *testing.T) {
	cache, err := defter.New(defter.Config[int, int]{MaxEntries: 500, Forecast: true})
	require.NoError(t, err)
	registry := prometheus.NewPedanticRegistry()
	_, err = Register(registry, "c", cache)
	require.NoError(t, err)
	before := scrape(t, registry, "c")

	r := rand.New(rand.NewPCG(1, 1))
	for range 100_000 {
		key := r.IntN(4000)
		if _, ok := cache.Get(key); !ok {
			require.NoError(t, cache.Set(key, key))
		}
	}
	got := scrape(t, registry, "c")
	assert.GreaterOrEqual(t, len(got)-len(before), 5, "there is no forecast before there is traffic")
	assert.InDelta(t, 0.125, got["defter_forecast_hit_ratio{scale=1} gauge"], 0.05)
	assert.InDelta(t, 0.5, got["defter_forecast_hit_ratio{scale=4} gauge"], 0.1)
	requireLintFree(t, registry)
}
