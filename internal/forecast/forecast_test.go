package forecast_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/race"
)

type (
	config = defter.Config[uint64, uint64]
	cache  = defter.Cache[uint64, uint64]
)

// A cache seeds its own hash, so the sample differs from run to run. This leaves room for that.
const tolerance = 0.05

func newCache(t testing.TB, cfg config) *cache {
	c, err := defter.New(cfg)
	require.NoError(t, err)
	return c
}

// fetch uses the cache as a program would.
func fetch(c *cache, key uint64) {
	if _, ok := c.Get(key); !ok {
		_ = c.Set(key, key)
	}
}

// uniform fetches keys at random. A cache that holds a share of them hits that share, under any policy.
func uniform(c *cache, keys uint64, lookups int) {
	random := rand.New(rand.NewPCG(keys, uint64(lookups)))
	for range lookups {
		fetch(c, random.Uint64N(keys))
	}
}

func expect(t *testing.T, c *cache, want ...float64) {
	t.Helper()
	var scales, ratios []float64
	for _, e := range c.Forecast() {
		scales, ratios = append(scales, e.Scale), append(ratios, e.HitRatio)
	}
	require.Equal(t, []float64{0.25, 0.5, 1, 2, 4}, scales)
	assert.InDeltaSlice(t, want, ratios, tolerance, "%.3f", ratios)
}

func TestAgreesWithRealCaches(t *testing.T) {
	race.Skip(t)
	size := func(key, _ uint64) int64 { return 4000 + int64(key%7)*1000 }
	for name, cfg := range map[string]config{
		"Adaptive":     {MaxEntries: 2000},
		"LRU":          {MaxEntries: 2000, Policy: defter.LRU},
		"LFU":          {MaxEntries: 2000, Policy: defter.LFU},
		"VolatileLRU":  {MaxEntries: 2000, Policy: defter.VolatileLRU, TTL: time.Hour},
		"VolatileTTL":  {MaxEntries: 2000, Policy: defter.VolatileTTL, TTL: time.Hour},
		"bytes":        {MaxBytes: 16 << 20, Size: size},
		"both caps":    {MaxBytes: 16 << 20, MaxEntries: 1500, Size: size},
		"DisableStats": {MaxEntries: 1000, DisableStats: true},
	} {
		t.Run(name, func(t *testing.T) {
			// run returns the hit ratio once the cache is warm. One key takes a tenth of the lookups.
			run := func(c *cache) float64 {
				const warm, measured = 70_000, 30_000
				zipf, hits := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, 20_000), 0.0
				for i := range warm + measured {
					key := zipf.Uint64()
					if _, ok := c.Get(key); !ok {
						_ = c.Set(key, key)
					} else if i >= warm {
						hits++
					}
				}
				return hits / measured
			}
			var want []float64
			for _, quarters := range []int{1, 2, 4, 8, 16} {
				scaled := cfg
				scaled.MaxEntries, scaled.MaxBytes = cfg.MaxEntries*quarters/4, cfg.MaxBytes*int64(quarters)/4
				want = append(want, run(newCache(t, scaled)))
			}
			cfg.Forecast = true
			c := newCache(t, cfg)
			run(c)
			expect(t, c, want...)
		})
	}
}

func TestNoForecast(t *testing.T) {
	for name, c := range map[string]struct {
		cfg     config
		lookups int
	}{
		"not asked for":  {config{MaxEntries: 100}, 5000},
		"no traffic":     {config{MaxBytes: 1 << 20, Forecast: true}, 0},
		"little traffic": {config{MaxEntries: 100, Forecast: true}, 500},
		"no cap":         {config{MaxEntries: defter.Unlimited, Forecast: true}, 200_000},
	} {
		cache := newCache(t, c.cfg)
		uniform(cache, 100, c.lookups)
		assert.Nil(t, cache.Forecast(), name)
	}
}

func TestFewKeysUnderALargeCap(t *testing.T) {
	c := newCache(t, config{MaxEntries: 1 << 30, Forecast: true})
	uniform(c, 10, 100_000)
	expect(t, c, 1, 1, 1, 1, 1)
}

func TestFollowsTheTraffic(t *testing.T) {
	race.Skip(t)
	c := newCache(t, config{MaxEntries: 2000, Policy: defter.LRU, Forecast: true})
	uniform(c, 400, 200_000)
	expect(t, c, 1, 1, 1, 1, 1)
	uniform(c, 16_000, 150_000)
	expect(t, c, 1./32, 1./16, 1./8, 1./4, 1./2)
}

func TestFollowsTheCap(t *testing.T) {
	race.Skip(t)
	const entry = 8 << 10
	for name, c := range map[string]struct {
		cfg    config
		resize func(c *cache, entries int) error
	}{
		"entries": {config{MaxEntries: 2000}, (*cache).SetMaxEntries},
		"bytes": {
			config{MaxBytes: 2050 * entry, Size: func(_, _ uint64) int64 { return entry }},
			func(c *cache, entries int) error { return c.SetMaxBytes(int64(entries+50) * entry) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.cfg.Policy, c.cfg.Forecast = defter.LRU, true
			cache := newCache(t, c.cfg)
			uniform(cache, 20_000, 100_000)
			expect(t, cache, 0.025, 0.05, 0.1, 0.2, 0.4)

			require.NoError(t, c.resize(cache, 4000))
			expect(t, cache, 0.05, 0.1, 0.2, 0.4, 0.4) // with no more traffic
			for i := range 40 {
				require.NoError(t, c.resize(cache, 1000+i%2*20))
				uniform(cache, 20_000, 2000+i)
			}
			expect(t, cache, 0.0125, 0.025, 0.05, 0.1, 0.2)
		})
	}
}

func TestACapGivenLater(t *testing.T) {
	race.Skip(t)
	c := newCache(t, config{MaxEntries: defter.Unlimited, Policy: defter.LRU, Forecast: true})
	uniform(c, 8000, 20_000)
	require.NoError(t, c.SetMaxEntries(1000))
	uniform(c, 8000, 100_000)
	expect(t, c, 1./32, 1./16, 1./8, 1./4, 1./2)
}

// Each round reads 3,000 keys, which only the two larger caps could hold, and then ends their lives.
func TestRoomIsNoUseToEntriesThatEnd(t *testing.T) {
	race.Skip(t)
	const keys = 3000
	for name, c := range map[string]struct {
		ttl    time.Duration
		end    func(*cache)
		larger float64
	}{
		"nothing":  {time.Hour, func(*cache) { time.Sleep(time.Second) }, 1},
		"TTL":      {time.Second, func(*cache) { time.Sleep(time.Second) }, 0},
		"half TTL": {2 * time.Second, func(*cache) { time.Sleep(time.Second) }, 0.5},
		"Clear":    {0, (*cache).Clear, 0},
		"Delete": {0, func(c *cache) {
			for key := range uint64(keys) {
				c.Delete(key)
			}
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cache := newCache(t, config{MaxEntries: 2000, Policy: defter.LRU, TTL: c.ttl, Forecast: true})
				for range 40 {
					for key := range uint64(keys) {
						fetch(cache, key)
					}
					c.end(cache)
				}
				expect(t, cache, 0, 0, 0, c.larger, c.larger)
			})
		})
	}
}

func TestStaleValuesInAnOutageAreNotHits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, config{MaxEntries: 1000, TTL: time.Second, StaleIfError: time.Hour, InlineLoads: true, Forecast: true})
		uniform(c, 200, 2000)
		time.Sleep(2 * time.Second)
		fail := func(context.Context, uint64) (uint64, error) { return 0, assert.AnError }
		for i := range uint64(50_000) {
			_, err := c.GetOrLoad(t.Context(), i%200, fail)
			require.NoError(t, err)
		}
		estimates := c.Forecast()
		require.NotEmpty(t, estimates)
		for _, e := range estimates {
			assert.Less(t, e.HitRatio, 2*tolerance, "at %v times the cap", e.Scale)
		}
	})
}

func TestCapsShrinkAroundProtectedEntries(t *testing.T) {
	c := newCache(t, config{MaxEntries: 1000, Policy: defter.NoEviction, Forecast: true})
	uniform(c, 500, 50_000)
	expect(t, c, 0.5, 1, 1, 1, 1)
	require.NoError(t, c.SetMaxEntries(500))
	uniform(c, 500, 50_000)
	expect(t, c, 0.25, 0.5, 1, 1, 1)
}

func TestALargerCacheWouldNotHaveRefused(t *testing.T) {
	c := newCache(t, config{MaxEntries: 500, Policy: defter.NoEviction, Forecast: true})
	uniform(c, 2000, 60_000)
	expect(t, c, 1./16, 1./8, 1./4, 1./2, 1)
}

func TestS3WithAForecast(t *testing.T) {
	race.Skip(t)
	liveHeap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for _, cfg := range []config{
		{MaxBytes: 1 << 20},
		{MaxBytes: 1 << 20, Policy: defter.LRU, TTL: time.Hour},
		{MaxBytes: 4 << 20, TTL: time.Hour},
	} {
		cfg.Forecast = true
		before := liveHeap()
		c := newCache(t, cfg)
		for key := range uint64(cfg.MaxBytes / 10) {
			fetch(c, key)
		}
		share := (liveHeap() - before) / float64(cfg.MaxBytes)
		t.Logf("%.3f of %d bytes", share, cfg.MaxBytes)
		assert.InDelta(t, 0.95, share, 0.1)
		require.NoError(t, c.Close())
	}
}

func TestConcurrentUse(t *testing.T) {
	c := newCache(t, config{MaxBytes: 1 << 20, Forecast: true})
	var all sync.WaitGroup
	for g := range 4 {
		all.Go(func() {
			for i := range 20 {
				uniform(c, 50_000, 2000+20*i+g)
				c.Delete(uint64(i))
				assert.NoError(t, c.SetMaxBytes(1<<20>>(i%2)))
				for _, e := range c.Forecast() {
					assert.InDelta(t, 0.5, e.HitRatio, 0.5)
				}
			}
			c.Clear()
		})
	}
	all.Wait()
	assert.NotNil(t, c.Forecast())
}
