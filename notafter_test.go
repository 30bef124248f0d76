package defter

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The tests of promise T5: nothing reaches past NotAfter.

// assertEndsAt lets time pass until end, and checks that key 0 is live up to then and gone from then on.
func assertEndsAt(t *testing.T, c *Cache[int, int], end time.Time) {
	t.Helper()
	time.Sleep(time.Until(end) - 1)
	_, ok := c.Get(0)
	require.True(t, ok, "it ended too soon")
	e, _ := c.Peek(0)
	assert.True(t, end.Equal(e.ExpiresAt), "it expires at %v, not %v", e.ExpiresAt, end)
	time.Sleep(time.Nanosecond)
	assertGone(t, c)
}

func assertGone(t *testing.T, c *Cache[int, int]) {
	t.Helper()
	_, held := c.PeekStale(0)
	assert.False(t, held, "PeekStale")
	assert.False(t, c.Touch(0, time.Hour), "Touch")
	_, err := c.GetOrLoad(t.Context(), 0, (&database{err: errDown}).load)
	assert.ErrorIs(t, err, errDown, "it was served stale")
}

func TestT5NotAfterEndsAnyLife(t *testing.T) {
	const later = 2 * time.Hour
	for name, cfg := range map[string]Config[int, int]{
		"no TTL":        {},
		"a TTL":         {TTL: later},
		"jitter":        {TTL: time.Hour - 1, Jitter: 1},
		"sliding":       {TTL: later, Sliding: true},
		"stale windows": {TTL: later, StaleWhileRevalidate: later, StaleIfError: later},
		"bytes":         {MaxBytes: 1 << 20, ExactClock: true},
	} {
		t.Run(name, func(t *testing.T) {
			eachPolicy(t, func(t *testing.T, policy Policy) {
				synctest.Test(t, func(t *testing.T) {
					cfg.MaxEntries, cfg.Policy = 10, policy
					for _, opts := range []Options{
						{}, {TTL: Forever}, {TTL: later, Sliding: true}, {ExpiresAt: time.Now().Add(1000 * later)},
						{Pinned: true, Tags: []string{"a"}, Cost: time.Second},
					} {
						c := mustNew(t, cfg)
						opts.NotAfter = time.Now().Add(time.Hour)
						fill(t, c, 0, 1, opts)
						assertEndsAt(t, c, opts.NotAfter)
					}
				})
			})
		})
	}
}

func TestT5ASessionEndsWhenIdleOrOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const busy, idle = 0, 1
		c, end := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: 30 * time.Minute, Sliding: true}), time.Now().Add(8*time.Hour)
		fill(t, c, busy, idle+1, Options{NotAfter: end})
		for time.Until(end) > 20*time.Minute {
			time.Sleep(20 * time.Minute)
			_, ok := c.Get(busy)
			require.True(t, ok)
			assert.Equal(t, time.Until(end) > 7*time.Hour+30*time.Minute, has(c, idle))
		}
		assertEndsAt(t, c, end)
	})
}

func TestT5RenewalsStopAtNotAfter(t *testing.T) {
	db, ctx := &database{row: 7}, context.Background()
	for name, renew := range map[string]func(c *Cache[int, int]){
		"Touch":         func(c *Cache[int, int]) { c.Touch(0, time.Hour) },
		"Touch Forever": func(c *Cache[int, int]) { c.Touch(0, Forever) },
		"Update": func(c *Cache[int, int]) {
			_, _ = c.Update(0, func(int, bool) (int, bool) { return 7, true })
			c.Touch(0, time.Hour)
		},
		"Refresh":       func(c *Cache[int, int]) { _, _ = c.Refresh(ctx, 0, db.load) },
		"early refresh": func(c *Cache[int, int]) { _, _ = c.GetOrLoad(ctx, 0, db.load) },
		"bulk refresh":  func(c *Cache[int, int]) { _, _ = c.GetOrLoadMany(ctx, []int{0}, bulkOf(db.load)) },
		"revalidation": func(c *Cache[int, int]) {
			time.Sleep(15 * time.Second)
			_, _ = c.GetOrLoad(ctx, 0, db.load)
		},
		"WriteThrough": func(c *Cache[int, int]) {
			_ = c.WriteThrough(ctx, 0, 7, func(context.Context, int, int) error { return nil })
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, RefreshBefore: 20 * time.Second, StaleWhileRevalidate: time.Hour})
			end := time.Now().Add(90 * time.Second)
			fill(t, c, 0, 1, Options{NotAfter: end})
			time.Sleep(50 * time.Second)
			renew(c)
			assertEndsAt(t, c, end)
		})
	}
}

func TestT5NewOptionsReplaceNotAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		fill(t, c, 0, 2, Options{NotAfter: time.Now().Add(time.Second)})
		require.NoError(t, c.Set(0, 7))
		_, err := c.RefreshWith(t.Context(), 1, giving(new(database).load, Options{}))
		require.NoError(t, err)
		pass(time.Hour)
		assert.Equal(t, 2, c.Len())
	})
}

func TestT5AStaleWindowStopsAtNotAfter(t *testing.T) {
	for _, cfg := range []Config[int, int]{{StaleWhileRevalidate: time.Hour}, {StaleIfError: time.Hour}} {
		eachWay(t, func(t *testing.T, get way) {
			cfg.MaxEntries, cfg.TTL = 10, time.Second
			c, db := mustNew(t, cfg), &database{err: errDown}
			fill(t, c, 7, 8, Options{NotAfter: time.Now().Add(time.Minute)})
			for _, want := range []struct {
				after time.Duration
				reply
			}{{time.Minute - 1, reply{value: 7}}, {1, reply{err: errDown}}} {
				pass(want.after)
				value, err := get(c, t.Context(), 7, db.load)
				assert.Equal(t, want.reply, reply{value, err})
			}
		})
	}
}

func TestT5ALoadThatEndsPastNotAfter(t *testing.T) {
	for _, failure := range []error{nil, errDown} {
		eachWay(t, func(t *testing.T, get way) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Hour, StaleIfError: time.Hour})
			fill(t, c, 1, 2, Options{ExpiresAt: time.Now(), NotAfter: time.Now().Add(time.Second)})
			_, err := get(c, t.Context(), 1, (&database{err: failure, delay: time.Second}).load)
			assert.ErrorIs(t, err, failure, "the stale value is no longer there to fall back on")
		})
	}
	inBubble(t, "a plain reload is not kept, and the next load starts afresh", func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 10, StaleIfError: time.Hour}), &database{row: 7, delay: time.Second}
		fill(t, c, 0, 1, Options{NotAfter: time.Now().Add(time.Second)})
		_, err := c.Refresh(t.Context(), 0, db.load)
		require.NoError(t, err)
		assertGone(t, c)
		_, err = c.GetOrLoad(t.Context(), 0, db.load)
		require.NoError(t, err)
		assert.Equal(t, 7, valueOf(c, 0))
	})
}

func TestT5ALoaderSetsNotAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, end := mustNew(t, Config[int, int]{MaxEntries: 10, StaleIfError: time.Hour}), time.Now().Add(time.Minute)
		e, err := c.GetOrLoadWith(t.Context(), 0, giving(new(database).load, Options{NotAfter: end}))
		require.NoError(t, err)
		assert.True(t, end.Equal(e.ExpiresAt))
		assertEndsAt(t, c, end)
	})
}

func TestT5ANotAfterInThePastStoresNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, StaleIfError: time.Hour})
		for _, end := range []time.Time{time.Now(), time.Unix(0, 0), time.Time{}.Add(1)} {
			fill(t, c, 0, 1, Options{})
			fill(t, c, 0, 1, Options{NotAfter: end})
			assertGone(t, c)
			assert.Zero(t, c.Len())
		}
	})
}

func TestT5NotAfterEndsANegativeEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour, Jitter: 1}), &database{err: ErrNotFound}
		for key, ttl := range []time.Duration{0, time.Hour, Forever} {
			load := giving(db.load, Options{TTL: ttl, NotAfter: time.Now().Add(time.Minute)})
			db.queries.Store(0)
			for i, wait := range []time.Duration{0, time.Minute - 1, 1} {
				time.Sleep(wait)
				_, err := c.GetOrLoadWith(t.Context(), key, load)
				require.ErrorIs(t, err, ErrNotFound)
				assert.EqualValues(t, 1+i/2, db.queries.Load())
			}
		}
	})
}

func TestT5ASnapshotKeepsNotAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, end := mustNew(t, Config[int, int]{MaxEntries: 10}), time.Now().Add(90*time.Second)
		fill(t, old, 0, 1, Options{TTL: time.Minute, Sliding: true, NotAfter: end})
		fill(t, old, 1, 2, Options{NotAfter: time.Now().Add(time.Second)}) // ends while the process is down
		data := saved(t, old)
		time.Sleep(50 * time.Second)

		c := restoredFrom(t, data, Config[int, int]{MaxEntries: 10, StaleIfError: time.Hour})
		assert.Equal(t, 1, c.Len())
		c.Get(0)
		assertEndsAt(t, c, end)
	})
}

func TestT5AnEntryIsSweptAtNotAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 1000, StaleIfError: time.Hour, NegativeTTL: time.Hour})
		end := time.Now().Add(time.Minute)
		fill(t, c, 0, 300, Options{})
		fill(t, c, 0, 100, Options{NotAfter: end})
		fill(t, c, 100, 200, Options{TTL: time.Second, NotAfter: end})
		_, _ = c.GetOrLoadWith(t.Context(), -1, giving((&database{err: ErrNotFound}).load, Options{NotAfter: end}))
		pass(time.Minute - 1)
		assert.Equal(t, Stats{Misses: 1, Loads: 1, Entries: 300, Negatives: 1}, c.Stats())
		pass(2 * time.Second)
		assert.Equal(t, Stats{Misses: 1, Loads: 1, Entries: 100, Expirations: 200}, c.Stats())
	})
}
