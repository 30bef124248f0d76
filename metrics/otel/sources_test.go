package otel

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/pagecache"
	"github.com/defter/defter/tier"
)

type fixedTier tier.Stats

func (f *fixedTier) Stats() tier.Stats { return tier.Stats(*f) }

func TestTier(t *testing.T) {
	b := newBackend()
	shared := &fixedTier{SharedHits: 2, Loads: 3, LeaseWaits: 4, Unreadable: 5, Unshared: 6, Errors: 7, Resyncs: 8, Pending: 9, Degraded: true}
	unregister, err := RegisterTier(b, "c", shared)
	require.NoError(t, err)
	got := b.collect(t, "c")
	assert.Equal(t, map[string]float64{
		"defter.tier.hits {lookup} counter":                      2,
		"defter.tier.loads {key} counter":                        3,
		"defter.tier.lease_waits {lookup} counter":               4,
		"defter.tier.unreadable {record} counter":                5,
		"defter.tier.unshared {value} counter":                   6,
		"defter.tier.errors {error} counter":                     7,
		"defter.tier.resyncs {resync} counter":                   8,
		"defter.tier.invalidation.pending {invalidation} updown": 9,
		"defter.tier.degraded {tier} updown":                     1,
	}, got)
	assert.Len(t, got, reflect.TypeFor[tier.Stats]().NumField()-1, "every field but LastError has an instrument")

	shared.Degraded = false
	assert.Subset(t, b.collect(t, "c"), map[string]float64{"defter.tier.degraded {tier} updown": 0})
	require.NoError(t, unregister())
	assert.Empty(t, b.collect(t, "c"))

	for name, want := range map[string]string{"": "empty", "c": "is nil"} {
		_, err = RegisterTier(b, name, (*fixedTier)(nil))
		assert.ErrorContains(t, err, want)
	}
}

func TestPageCache(t *testing.T) {
	pages, err := pagecache.New(pagecache.Config{MaxBytes: 1 << 20})
	require.NoError(t, err)
	b := newBackend()
	_, err = Register(b, "pages", pages)
	require.NoError(t, err)

	site := pages.Handler(http.NotFoundHandler())
	for _, method := range []string{http.MethodPost, http.MethodGet, http.MethodGet} {
		site.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, "/", nil))
	}
	assert.Subset(t, b.collect(t, "pages"), map[string]float64{
		"bypassed {request} counter": 1, "lookups miss {lookup} counter": 2, "loads {load} counter": 2, "memory.limit By updown": 1 << 20,
	})
}

func TestForecast(t *testing.T) {
	cache, err := defter.New(defter.Config[int, int]{MaxEntries: 500, Forecast: true})
	require.NoError(t, err)
	b := newBackend()
	_, err = Register(b, "c", cache)
	require.NoError(t, err)
	before := b.collect(t, "c")

	r := rand.New(rand.NewPCG(1, 1))
	for range 100_000 {
		key := r.IntN(4000)
		if _, ok := cache.Get(key); !ok {
			require.NoError(t, cache.Set(key, key))
		}
	}
	got := b.collect(t, "c")
	assert.GreaterOrEqual(t, len(got)-len(before), 5, "there is no forecast before there is traffic")
	assert.InDelta(t, 0.125, got["forecast.hit_ratio 1 1 gauge"], 0.05)
	assert.InDelta(t, 0.5, got["forecast.hit_ratio 4 1 gauge"], 0.1)
}
