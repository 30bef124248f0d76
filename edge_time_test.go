package defter

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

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

// eachRefreshingRead runs a subtest for each method that refreshes early, and whose loader chooses options.
func eachRefreshingRead(t *testing.T, name string, test func(t *testing.T, read func(*Cache[int, int], LoaderWith[int, int]) error)) {
	inBubble(t, name+"/GetOrLoadWith", func(t *testing.T) {
		test(t, func(c *Cache[int, int], load LoaderWith[int, int]) error {
			_, err := c.GetOrLoadWith(t.Context(), 0, load)
			return err
		})
	})
	inBubble(t, name+"/GetOrLoadVia", func(t *testing.T) {
		test(t, func(c *Cache[int, int], load LoaderWith[int, int]) error {
			_, err := c.GetOrLoadVia(t.Context(), 0, passing, load)
			return err
		})
	})
	inBubble(t, name+"/GetOrLoadManyWith", func(t *testing.T) {
		test(t, func(c *Cache[int, int], load LoaderWith[int, int]) error {
			_, err := c.GetOrLoadManyWith(t.Context(), []int{0}, func(ctx context.Context, _ []int) (map[int]Loaded[int], error) {
				value, opts, err := load(ctx, 0)
				return map[int]Loaded[int]{0: {value, opts, err}}, nil
			})
			return err
		})
	})
}

func TestF2EarlyRefreshDoesNotStorm(t *testing.T) {
	for name, answer := range map[string]func(began time.Time) (Options, error){
		"a TTL inside the window": func(time.Time) (Options, error) { return Options{TTL: 30 * time.Second}, nil },
		"a fixed ExpiresAt":       func(began time.Time) (Options, error) { return Options{ExpiresAt: began.Add(30 * time.Second)}, nil },
		"an ExpiresAt that nears": func(began time.Time) (Options, error) { return Options{ExpiresAt: began.Add(10 * time.Second)}, nil },
		"a short sliding TTL":     func(time.Time) (Options, error) { return Options{TTL: 30 * time.Second, Sliding: true}, nil },
		"a failure":               func(time.Time) (Options, error) { return Options{}, errDown },
		"a panic":                 func(time.Time) (Options, error) { panic("boom") },
	} {
		eachRefreshingRead(t, name, func(t *testing.T, read func(*Cache[int, int], LoaderWith[int, int]) error) {
			c := mustNew(t, Config[int, int]{MaxEntries: 100, RefreshBefore: time.Minute})
			fill(t, c, 0, 1, Options{TTL: 2 * time.Minute})
			pass(90 * time.Second)
			began := time.Now()
			for range 1000 {
				require.NoError(t, read(c, func(context.Context, int) (int, Options, error) {
					opts, err := answer(began)
					return 7, opts, err
				}))
				pass(10 * time.Millisecond)
			}
			assert.Positive(t, c.Stats().Loads)
			assert.LessOrEqual(t, c.Stats().Loads, uint64(15))
		})
	}
}

// loadTimes reads key 0 every 10 ms for the span, and returns how long after the start each load came.
func loadTimes(t *testing.T, c *Cache[int, int], get way, span time.Duration, failure error) (times []time.Duration) {
	for began := time.Now(); time.Since(began) < span; pass(10 * time.Millisecond) {
		loads := c.Stats().Loads
		_, err := get(c, t.Context(), 0, (&database{err: failure}).load)
		require.NoError(t, err)
		synctest.Wait()
		if c.Stats().Loads > loads {
			times = append(times, time.Since(began))
		}
	}
	return times
}

func TestF2AValueBornInTheWindowLivesHalfItsTime(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100, TTL: 4 * time.Second, RefreshBefore: time.Minute})
		times := loadTimes(t, c, get, 5*time.Second, nil)
		require.Equal(t, 3, len(times))
		assert.InDelta(t, 2, times[1].Seconds(), 0.1)
		assert.InDelta(t, 4, times[2].Seconds(), 0.1)
	})
}

func TestF2AFailedRefreshPauses(t *testing.T) {
	for name, cfg := range map[string]Config[int, int]{
		"early":                  {MaxEntries: 100, TTL: 2 * time.Minute, RefreshBefore: time.Minute},
		"stale":                  {MaxEntries: 100, TTL: time.Minute, StaleWhileRevalidate: time.Hour},
		"early, in a full cache": {MaxEntries: 1, TTL: 2 * time.Minute, RefreshBefore: time.Minute},
	} {
		for _, backoff := range []time.Duration{0, 3 * time.Second} {
			cfg.ErrorBackoff = backoff
			t.Run(fmt.Sprint(name, "/ErrorBackoff=", backoff), func(t *testing.T) {
				eachWay(t, func(t *testing.T, get way) {
					c := mustNew(t, cfg)
					fill(t, c, 0, 1, Options{})
					pass(90 * time.Second)
					times := loadTimes(t, c, get, 10*time.Second, errDown)
					require.LessOrEqual(t, len(times), 15)
					require.GreaterOrEqual(t, len(times), 2, "it never tried again")
					if backoff != 0 {
						assert.InDelta(t, backoff.Seconds(), (times[1] - times[0]).Seconds(), 0.1)
					}
				})
			})
		}
	}
}

// The pause is for reloads in the background: without ErrorBackoff, no error answers for a key.
func TestF2ThePauseDelaysNoMiss(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100, TTL: time.Minute, RefreshBefore: time.Second})
		fill(t, c, 0, 1, Options{})
		pass(time.Minute - time.Millisecond)
		_, err := get(c, t.Context(), 0, (&database{err: errDown}).load)
		require.NoError(t, err)
		pass(time.Millisecond)
		value, err := get(c, t.Context(), 0, seven)
		assert.Equal(t, reply{value: 7}, reply{value, err})
	})
}
