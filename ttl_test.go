package defter

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/table"
)

// The tests of promises T1 to T4. docs/guarantees.md states them.

func TestT1AnEntryLivesUntilItsDeadline(t *testing.T) {
	for _, ttl := range []time.Duration{1, 10 * time.Millisecond, time.Second + 10*time.Millisecond, time.Hour, 200 * 365 * 24 * time.Hour} {
		for _, exact := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: ttl, ExactClock: exact})
				fill(t, c, 0, 1, Options{})
				c.Get(0) // publishes a horizon
				time.Sleep(ttl - 1)
				_, before := c.Get(0)
				time.Sleep(time.Nanosecond)
				_, at := c.Get(0)
				assert.True(t, before && !at, "TTL %v: %v before, %v at", ttl, before, at)
			})
		}
	}
}

func TestT1HugeDurationsSaturate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 1000, TTL: Forever - 1, Jitter: 1, StaleIfError: Forever, RefreshBefore: Forever})
		fill(t, c, 0, 100, Options{})
		fill(t, c, 100, 200, Options{TTL: Forever / 3 * 2, Sliding: true})
		fill(t, c, 200, 201, Options{ExpiresAt: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)})
		pass(100 * 365 * 24 * time.Hour)
		for key := range 201 {
			_, ok := c.Get(key)
			require.True(t, ok, key)
		}
		require.NoError(t, c.checkInvariants())
	})
}

func TestT2JitterOnlyLengthensUniformly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: Unlimited, TTL: 10 * time.Minute, Jitter: 0.1})
		fill(t, c, 0, 10_000, Options{})
		var tenths [10]int
		for key := range 10_000 {
			e, _ := c.Peek(key)
			extra := time.Until(e.ExpiresAt) - 10*time.Minute
			require.True(t, extra >= 0 && extra < time.Minute, extra)
			tenths[extra/(6*time.Second)]++
		}
		for _, n := range tenths {
			assert.InDelta(t, 1000, n, 200)
		}

		exact := time.Now().Add(time.Hour)
		fill(t, c, 0, 1, Options{TTL: 1})
		fill(t, c, 1, 2, Options{ExpiresAt: exact, TTL: time.Second})
		short, _ := c.Peek(0)
		fixed, _ := c.Peek(1)
		assert.Equal(t, time.Duration(1), time.Until(short.ExpiresAt))
		assert.True(t, fixed.ExpiresAt.Equal(exact))
	})
}

func TestT2NegativeEntriesJitterToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: Unlimited, NegativeTTL: time.Minute, Jitter: 1})
		db := &database{err: ErrNotFound}
		for key := range 1000 {
			_, _ = c.GetOrLoad(t.Context(), key, db.load)
		}
		pass(time.Minute - 1)
		assert.Equal(t, 1000, c.Stats().Negatives)
		pass(30 * time.Second)
		assert.InDelta(t, 500, c.Stats().Negatives, 120)
		pass(32 * time.Second)
		assert.Zero(t, c.Stats().Negatives)
	})
}

func TestT3ExpiredEntriesGiveTheirMemoryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, before := scaled(500_000), liveHeap()
		c := mustNew(t, Config[int, int]{MaxEntries: n + 1, TTL: time.Minute, Shards: 32})
		fill(t, c, -1, 0, Options{TTL: Forever})
		fill(t, c, 0, n, Options{})
		pass(time.Minute + 2*time.Second)
		assert.Equal(t, Stats{Entries: 1, Expirations: uint64(n)}, c.Stats())
		assert.Less(t, liveHeap()-before, int64(400<<10))
		runtime.KeepAlive(c)
	})
}

func TestT3TheSweepFollowsTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Hour, StaleWhileRevalidate: time.Second, StaleIfError: time.Minute})
		fill(t, c, 0, 3, Options{})
		require.True(t, c.Touch(0, time.Second))
		fill(t, c, 1, 2, Options{TTL: time.Second})
		pass(time.Minute)
		assert.Equal(t, 3, c.Len(), "they may still be served stale")
		pass(3 * time.Second)
		assert.Equal(t, 1, c.Len())
	})
}

func TestT3SweepingCostsWhatExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: Unlimited, Shards: 1})
		var looked atomic.Int64
		due := func(slot table.Slot) int64 { looked.Add(1); return c.engine.dueOf(slot) }
		c.engine.valueConfig.Due = due
		fill(t, c, 0, 50_000, Options{TTL: 1000 * time.Hour})
		fill(t, c, -10, 0, Options{TTL: 100 * time.Hour})
		looked.Store(0)
		pass(999 * time.Hour)
		assert.Equal(t, 50_000, c.Len())
		assert.Less(t, looked.Load(), int64(5000))
	})
}

func TestT4NothingRevivesAnExpiredEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Second, Sliding: true, StaleIfError: time.Hour})
		fill(t, c, 0, 2, Options{})
		for range 3 {
			time.Sleep(time.Second - 1)
			c.Get(0)
			c.Get(1)
		}

		// An Update of key 1 is paused until both keys have expired.
		var found []bool
		value, err := c.Update(1, func(old int, ok bool) (int, bool) {
			found = append(found, ok)
			time.Sleep(time.Second)
			return old + 10, true
		})
		require.NoError(t, err)
		assert.Equal(t, []bool{true, false}, found)
		assert.Equal(t, 10, value)
		_, slid := c.Get(0)
		assert.False(t, slid)
		assert.False(t, c.Touch(0, time.Hour))
		assert.False(t, has(c, 0))
	})
}

func TestT4UpdateKeepsADeadlineThatSlidMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *Cache[int, int]
		c = mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, Sliding: true, Size: func(key, value int) int64 {
			if value == 1 {
				time.Sleep(time.Second)
				c.Get(key)
			}
			return 0
		}})
		fill(t, c, 0, 1, Options{})
		_, err := c.Update(0, func(int, bool) (int, bool) { return 1, true })
		require.NoError(t, err)
		e, _ := c.Peek(0)
		assert.Equal(t, time.Minute, time.Until(e.ExpiresAt))
	})
}

func TestT4AReloadStartsANewLife(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, StaleIfError: time.Hour})
		fill(t, c, 0, 1, Options{ExpiresAt: time.Now().Add(time.Second)})
		time.Sleep(time.Second)
		_, err := get(c, t.Context(), 0, (&database{delay: 5 * time.Second}).load)
		require.NoError(t, err)
		e, _ := c.Peek(0)
		assert.Equal(t, time.Minute, time.Until(e.ExpiresAt))
	})
}

// A timedReader is one way to find a live entry.
type timedReader func(c *Cache[int, int], key int) bool

var timedReaders = []timedReader{
	func(c *Cache[int, int], key int) bool { _, ok := c.Get(key); return ok },
	func(c *Cache[int, int], key int) bool { _, ok := c.Cached(key); return ok },
	has[int, int],
}

// expiringCache returns a cache whose keys expire one after the other, over the span.
func expiringCache(t *testing.T, keys int, span time.Duration) (*Cache[int, int], []time.Time) {
	c, deadlines, began := mustNew(t, Config[int, int]{MaxEntries: keys}), make([]time.Time, keys), time.Now()
	for key := range deadlines {
		fill(t, c, key, key+1, Options{TTL: time.Until(began) + span*time.Duration(key+1)/time.Duration(keys)})
		e, _ := c.Peek(key)
		deadlines[key] = e.ExpiresAt
	}
	return c, deadlines
}

// checkNoLateHit reads the keys whose deadlines have passed, and one whose deadline has not.
func checkNoLateHit(t *testing.T, c *Cache[int, int], deadlines []time.Time, read timedReader) {
	now := time.Now()
	for key, deadline := range deadlines {
		hit := read(c, key)
		if now.Before(deadline) {
			return
		}
		if hit && !t.Failed() {
			t.Errorf("key %d was a hit %v after its deadline", key, now.Sub(deadline))
		}
	}
}

func computeFor(d time.Duration) {
	for began := time.Now(); time.Since(began) < d; {
		continue
	}
}

// An overloaded process runs its timers seconds late. That takes the real clock, since synctest's
// waits for every goroutine.
func TestT1NoLateHitInABusyProcess(t *testing.T) {
	const span = 3 * time.Second
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	var caches [16]*Cache[int, int] // each has a clock, whose timer may be the late one
	var deadlines [len(caches)][]time.Time
	for i := range caches {
		caches[i], deadlines[i] = expiringCache(t, 50, span)
	}
	end := time.Now().Add(span)
	together(500, func(i int) {
		for round := 0; time.Now().Before(end); round++ {
			checkNoLateHit(t, caches[i%len(caches)], deadlines[i%len(caches)], timedReaders[i%len(timedReaders)])
			if round == 0 && i%25 == 0 {
				// Timers that fire together overflow a processor's queue, and push others to the back of the line.
				for n := range 1000 {
					withTimeout(t, time.Duration(15+n%20)*time.Millisecond)
				}
			}
			computeFor(time.Millisecond)
		}
	})
}

// A plainReload stores 7 under key 0, with no options.
type plainReload func(ctx context.Context, c *Cache[int, int])

func seven(context.Context, int) (int, error) { return 7, nil }

var plainReloads = map[string]plainReload{
	"Refresh":       func(ctx context.Context, c *Cache[int, int]) { _, _ = c.Refresh(ctx, 0, seven) },
	"GetOrLoad":     func(ctx context.Context, c *Cache[int, int]) { _, _ = c.GetOrLoad(ctx, 0, seven) },
	"GetOrLoadMany": func(ctx context.Context, c *Cache[int, int]) { _, _ = c.GetOrLoadMany(ctx, []int{0}, bulkOf(seven)) },
	"WriteThrough": func(ctx context.Context, c *Cache[int, int]) {
		_ = c.WriteThrough(ctx, 0, 7, func(context.Context, int, int) error { return nil })
	},
	"KeepWarm": func(ctx context.Context, c *Cache[int, int]) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		go func() { _ = c.KeepWarm(ctx, 0, time.Hour, seven) }()
		synctest.Wait()
	},
}

// timeLeft returns Forever for key 0 if it has no deadline.
func timeLeft(t *testing.T, c *Cache[int, int]) time.Duration {
	t.Helper()
	e, ok := c.Peek(0)
	require.True(t, ok)
	if e.ExpiresAt.IsZero() {
		return Forever
	}
	return time.Until(e.ExpiresAt)
}

func TestT4APlainReloadKeepsTheEntrysTTL(t *testing.T) {
	origins := map[string]func(t *testing.T, c *Cache[int, int]){
		"SetWith": func(t *testing.T, c *Cache[int, int]) { fill(t, c, 0, 1, Options{TTL: time.Minute}) },
		"LoaderWith": func(t *testing.T, c *Cache[int, int]) {
			_, _ = c.GetOrLoadWith(t.Context(), 0, giving(new(database).load, Options{TTL: time.Minute}))
		},
		"Touch": func(t *testing.T, c *Cache[int, int]) {
			fill(t, c, 0, 1, Options{TTL: time.Second})
			c.Touch(0, time.Minute)
		},
		"Update": func(t *testing.T, c *Cache[int, int]) {
			fill(t, c, 0, 1, Options{TTL: time.Minute})
			_, _ = c.Update(0, func(int, bool) (int, bool) { return 1, true })
		},
	}
	moments := map[string]struct {
		cfg Config[int, int]
		age time.Duration
	}{
		"near its deadline": {Config[int, int]{RefreshBefore: 10 * time.Second}, 55 * time.Second},
		"revalidating":      {Config[int, int]{TTL: time.Hour, StaleWhileRevalidate: time.Hour}, 70 * time.Second},
		"kept for errors":   {Config[int, int]{TTL: time.Second, StaleIfError: time.Hour}, 70 * time.Second},
	}
	for origin, store := range origins {
		for moment, at := range moments {
			for method, reload := range plainReloads {
				inBubble(t, origin+"/"+moment+"/"+method, func(t *testing.T) {
					at.cfg.MaxEntries = 10
					c := mustNew(t, at.cfg)
					store(t, c)
					for range 2 {
						pass(at.age)
						reload(t.Context(), c)
						synctest.Wait()
						require.Equal(t, 7, valueOf(c, 0))
						require.Equal(t, time.Minute, timeLeft(t, c))
					}
				})
			}
		}
	}
}

func TestT4WhichTTLAPlainReloadTakes(t *testing.T) {
	for _, method := range []string{"Refresh", "WriteThrough"} {
		inBubble(t, method, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Hour})
			after := func(opts Options, age time.Duration) time.Duration {
				fill(t, c, 0, 1, Options{TTL: time.Second}) // must leave no trace
				fill(t, c, 0, 1, opts)
				time.Sleep(age)
				plainReloads[method](t.Context(), c)
				return timeLeft(t, c)
			}
			assert.Equal(t, Forever, after(Options{TTL: Forever}, time.Second), "Forever is kept")
			assert.Equal(t, time.Hour, after(Options{}, time.Second), "no TTL of its own")
			assert.Equal(t, time.Hour, after(Options{TTL: time.Minute, ExpiresAt: time.Now().Add(time.Minute)}, time.Second), "ExpiresAt")
			assert.Equal(t, time.Hour, after(Options{TTL: time.Minute}, time.Minute), "an entry that has expired")

			fill(t, c, 0, 1, Options{TTL: time.Minute})
			_, err := c.RefreshWith(t.Context(), 0, giving(seven, Options{}))
			require.NoError(t, err)
			assert.Equal(t, time.Hour, timeLeft(t, c), "a loader with options replaces it")
		})
	}
}

func TestT2APlainReloadDrawsItsJitterAnew(t *testing.T) {
	lives := func(t *testing.T, sliding bool) (shortest, longest float64) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, Jitter: 0.5})
		fill(t, c, 0, 1, Options{TTL: time.Minute, Sliding: sliding})
		shortest = Forever.Seconds()
		for range 200 {
			plainReloads["Refresh"](t.Context(), c)
			shortest, longest = min(shortest, timeLeft(t, c).Seconds()), max(longest, timeLeft(t, c).Seconds())
		}
		return shortest, longest
	}
	synctest.Test(t, func(t *testing.T) {
		shortest, longest := lives(t, false)
		assert.InDelta(t, 62.5, shortest, 2.5)
		assert.InDelta(t, 87.5, longest, 2.5)

		shortest, longest = lives(t, true)
		assert.Equal(t, shortest, longest, "but a sliding entry keeps its period")
	})
}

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

// Only jitter makes a plain overwrite bring a deadline forward, and the model has none.
func TestT3AnOverwriteWithLessJitterIsSweptSooner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 20 {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Hour, Jitter: 0.5})
			for range 10 {
				require.NoError(t, c.Set(0, 0))
			}
			e, _ := c.Peek(0)
			pass(time.Until(e.ExpiresAt) + time.Second)
			require.Zero(t, c.Len())
		}
	})
}
