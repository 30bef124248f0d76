package defter

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// When a value is reloaded early, and when it is not kept at all.

func slidingConfig() Config[int, int] {
	return Config[int, int]{MaxEntries: 10, TTL: 5 * time.Minute, Sliding: true, RefreshBefore: time.Minute}
}

// minutesOfLoads calls read every 30 s for ten minutes, and returns when its loader ran.
func minutesOfLoads(t *testing.T, read func(load Loader[int, int]) (int, error)) (minutes []float64) {
	db, began := new(database), time.Now()
	for range 20 {
		pass(30 * time.Second)
		_, err := read(db.load)
		require.NoError(t, err)
		synctest.Wait()
		if db.queries.Swap(0) > 0 {
			minutes = append(minutes, time.Since(began).Minutes())
		}
	}
	return minutes
}

func TestF2AHotKeyIsRefreshed(t *testing.T) {
	for name, tc := range map[string]struct {
		configure func(cfg *Config[int, int])
		before    func(c *Cache[int, int]) // each read
		want      []float64
	}{
		"sliding":            {want: []float64{4, 8}},
		"under LRU":          {configure: func(cfg *Config[int, int]) { cfg.Policy = LRU }, want: []float64{4, 8}},
		"under MaxBytes":     {configure: func(cfg *Config[int, int]) { cfg.MaxBytes = 1 << 20 }, want: []float64{4, 8}},
		"born in the window": {configure: func(cfg *Config[int, int]) { cfg.RefreshBefore = time.Hour }, want: []float64{2.5, 5, 7.5, 10}},
		"no RefreshBefore":   {configure: func(cfg *Config[int, int]) { cfg.RefreshBefore, cfg.StaleWhileRevalidate = 0, time.Hour }},
		"slid by Get":        {before: func(c *Cache[int, int]) { c.Get(0) }, want: []float64{4, 8}},
		"no deadline":        {before: func(c *Cache[int, int]) { c.Touch(0, Forever) }},
		"updated": {
			before: func(c *Cache[int, int]) { _, _ = c.Update(0, func(int, bool) (int, bool) { return 1, true }) },
			want:   []float64{4, 8},
		},
		"touched": {
			configure: func(cfg *Config[int, int]) { cfg.Sliding = false },
			before:    func(c *Cache[int, int]) { c.Touch(0, 0) },
			want:      []float64{4, 8},
		},
		"written anew": {before: func(c *Cache[int, int]) { _ = c.Set(0, 1) }},
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, get way) {
				cfg := slidingConfig()
				if tc.configure != nil {
					tc.configure(&cfg)
				}
				c := mustNew(t, cfg)
				require.NoError(t, c.Set(0, 0))
				assert.Equal(t, tc.want, minutesOfLoads(t, func(load Loader[int, int]) (int, error) {
					if tc.before != nil {
						tc.before(c)
					}
					return get(c, t.Context(), 0, load)
				}))
			})
		})
	}
}

func TestF2ARestartPutsOffNoRefresh(t *testing.T) {
	for name, sliding := range map[string]bool{"sliding": true, "touched": false} {
		inBubble(t, name, func(t *testing.T) {
			cfg := slidingConfig()
			cfg.Sliding = sliding
			c := mustNew(t, cfg)
			require.NoError(t, c.Set(0, 0))
			assert.Equal(t, []float64{4, 8}, minutesOfLoads(t, func(load Loader[int, int]) (int, error) {
				if !sliding {
					c.Touch(0, 0)
				}
				data := saved(t, c)
				c = mustNew(t, cfg)
				require.NoError(t, c.Restore(data))
				return c.GetOrLoad(t.Context(), 0, load)
			}))
		})
	}
}

func TestF2AHotSlidingKeyPausesAfterAFailure(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		cfg := slidingConfig()
		cfg.ErrorBackoff = 150 * time.Second
		c := mustNew(t, cfg)
		require.NoError(t, c.Set(0, 0))
		assert.Equal(t, []float64{4, 6.5, 9}, minutesOfLoads(t, func(load Loader[int, int]) (int, error) {
			return get(c, t.Context(), 0, func(ctx context.Context, key int) (int, error) {
				_, _ = load(ctx, key)
				return 0, errDown
			})
		}))
	})
}

func TestF1ANegativeTTLIsNotKept(t *testing.T) {
	ctx, opts := context.Background(), Options{TTL: -1}
	load := giving(seven, opts)
	answered := func(t *testing.T, e Entry[int, int], err error) {
		require.NoError(t, err)
		assert.Equal(t, 7, e.Value)
		assert.False(t, e.Stale)
	}
	for name, write := range map[string]func(t *testing.T, c *Cache[int, int]){
		"SetWith": func(t *testing.T, c *Cache[int, int]) { require.NoError(t, c.SetWith(0, 7, opts)) },
		"Touch":   func(t *testing.T, c *Cache[int, int]) { require.True(t, c.Touch(0, -1)) },
		"WriteThroughWith": func(t *testing.T, c *Cache[int, int]) {
			require.NoError(t, c.WriteThroughWith(ctx, 0, 7, opts, func(context.Context, int, int) error { return nil }))
		},
		"RefreshWith": func(t *testing.T, c *Cache[int, int]) {
			e, err := c.RefreshWith(ctx, 0, load)
			answered(t, e, err)
		},
		"GetOrLoadWith": func(t *testing.T, c *Cache[int, int]) {
			c.Delete(0)
			e, err := c.GetOrLoadWith(ctx, 0, load)
			answered(t, e, err)
		},
		"a quick loader": func(t *testing.T, c *Cache[int, int]) {
			c.Delete(0)
			e, err := c.GetOrLoadVia(ctx, 0, load, passing)
			answered(t, e, err)
		},
		"GetOrLoadManyWith": func(t *testing.T, c *Cache[int, int]) {
			c.Delete(0)
			entries, err := c.GetOrLoadManyWith(ctx, []int{0}, func(context.Context, []int) (map[int]Loaded[int], error) {
				return map[int]Loaded[int]{0: {Value: 7, Options: opts}}, nil
			})
			answered(t, entries[0], err)
		},
		"a reload in the background": func(t *testing.T, c *Cache[int, int]) {
			pass(time.Minute)
			_, err := c.GetOrLoadWith(ctx, 0, load)
			require.NoError(t, err)
			synctest.Wait()
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, StaleWhileRevalidate: time.Hour, StaleIfError: time.Hour})
			fill(t, c, 0, 1, Options{Pinned: true})
			write(t, c)
			assert.Zero(t, c.Len())
			assertGone(t, c)
		})
	}
}
