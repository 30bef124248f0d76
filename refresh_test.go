package defter

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The tests of promises F1 to F5. docs/guarantees.md states them.

// staleCache holds key 0 with value 1, which expired the given time ago.
func staleCache(t *testing.T, ago time.Duration) *Cache[int, int] {
	c := mustNew(t, Config[int, int]{MaxEntries: 100, TTL: time.Hour, StaleWhileRevalidate: time.Minute, StaleIfError: 10 * time.Minute})
	require.NoError(t, c.SetWith(0, 1, Options{TTL: time.Second, Tags: []string{"t"}}))
	time.Sleep(time.Second + ago)
	return c
}

func TestF1StaleWindows(t *testing.T) {
	type outcome struct {
		value int
		stale bool
		err   error
		took  time.Duration
	}
	for name, c := range map[string]struct {
		ago, patience time.Duration
		source        error
		want          outcome
	}{
		"revalidating":      {time.Minute - 1, time.Hour, nil, outcome{1, true, nil, 0}},
		"healthy is waited": {time.Minute, time.Hour, nil, outcome{2, false, nil, time.Second}},
		"failing":           {time.Minute, time.Hour, errDown, outcome{1, true, nil, time.Second}},
		"out of time":       {time.Minute, time.Millisecond, nil, outcome{1, true, nil, time.Millisecond}},
		"window ends":       {10*time.Minute - time.Second, time.Hour, errDown, outcome{0, false, errDown, time.Second}},
		"past both":         {10 * time.Minute, time.Hour, errDown, outcome{0, false, errDown, time.Second}},
		"gone":              {time.Minute, time.Hour, ErrNotFound, outcome{0, false, ErrNotFound, time.Second}},
	} {
		inBubble(t, name, func(t *testing.T) {
			cache, db := staleCache(t, c.ago), &database{row: 2, err: c.source, delay: time.Second}
			assert.False(t, has(cache, 0))
			assert.Empty(t, maps.Collect(cache.All()))
			began := time.Now()
			e, err := cache.GetOrLoadWith(withTimeout(t, c.patience), 0, giving(db.load, Options{}))
			assert.Equal(t, c.want, outcome{e.Value, e.Stale, err, time.Since(began)})

			s := cache.Stats()
			assert.EqualValues(t, 1, s.Misses+s.StaleHits)
			assert.Equal(t, c.want.stale, s.StaleHits == 1)
			pass(2 * time.Second)
			assert.Equal(t, c.source == nil, valueOf(cache, 0) == 2)
			assert.Equal(t, c.want.err != nil, cache.Len() == 0)
		})
	}
}

func TestF1NothingInvalidatedIsServedStale(t *testing.T) {
	for name, invalidate := range map[string]func(c *Cache[int, int]){
		"Delete":        func(c *Cache[int, int]) { c.Delete(0) },
		"DeleteFunc":    func(c *Cache[int, int]) { c.DeleteFunc(func(_, value int) bool { return value == 1 }) },
		"InvalidateTag": func(c *Cache[int, int]) { c.InvalidateTag("t") },
		"Clear":         func(c *Cache[int, int]) { c.Clear() },
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, get way) {
				c, db := staleCache(t, time.Minute), &database{err: errDown, delay: time.Second}
				call := func() (int, error) { return get(c, t.Context(), 0, db.load) }
				waiting := ask(call)
				invalidate(c)
				assert.Equal(t, []reply{{err: errDown}, {err: errDown}}, []reply{<-ask(call), <-waiting})
			})
		})
	}
}

func TestF2OneBackgroundRefreshAndItIsKept(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, RefreshBefore: 50 * time.Second})
		db, began := &database{row: 1, delay: 30 * time.Second}, time.Now()
		fill(t, c, 0, 1, Options{})
		for second := range 45 {
			value, err := get(c, t.Context(), 0, db.load)
			require.Equal(t, reply{value: second / 40}, reply{value, err}, second)
			require.EqualValues(t, min(1, second/10), func() int64 { synctest.Wait(); return db.queries.Load() }(), second)
			pass(time.Second)
		}
		assert.Equal(t, 45*time.Second, time.Since(began), "no reader waited")
	})
}

func TestF2AHungRefreshExtendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Second, RefreshBefore: time.Second})
		db := &database{delay: time.Hour}
		fill(t, c, 0, 1, Options{})
		for _, want := range []error{nil, context.DeadlineExceeded} {
			_, err := c.GetOrLoad(withTimeout(t, time.Second), 0, db.load)
			require.Equal(t, want, err)
			pass(time.Second)
		}
		assert.EqualValues(t, 1, db.queries.Load())
		pass(time.Hour)
	})
}

func TestRefreshSupersedesAndKeepsTheOldValueMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		refresh := func(db *database) <-chan reply {
			return ask(func() (int, error) { return c.Refresh(t.Context(), 0, db.load) })
		}
		require.NoError(t, c.Set(0, 1))
		assert.Equal(t, reply{err: errDown}, <-refresh(&database{err: errDown}))
		older, newer := refresh(&database{row: 2, delay: 2 * time.Second}), refresh(&database{row: 3, delay: time.Second})
		assert.Equal(t, 1, valueOf(c, 0))
		assert.Equal(t, []reply{{value: 2}, {value: 3}}, []reply{<-older, <-newer})
		assert.Equal(t, 3, valueOf(c, 0))
	})
}

func TestAReloadKeepsTagsPinAndSliding(t *testing.T) {
	for name, reload := range map[string]func(ctx context.Context, c *Cache[int, int]){
		"Refresh":   func(ctx context.Context, c *Cache[int, int]) { _, _ = c.Refresh(ctx, 0, (&database{row: 7}).load) },
		"GetOrLoad": func(ctx context.Context, c *Cache[int, int]) { _, _ = c.GetOrLoad(ctx, 0, (&database{row: 7}).load) },
		"GetOrLoadMany": func(ctx context.Context, c *Cache[int, int]) {
			_, _ = c.GetOrLoadMany(ctx, []int{0}, bulkOf((&database{row: 7}).load))
		},
		"WriteThrough": func(ctx context.Context, c *Cache[int, int]) {
			_ = c.WriteThrough(ctx, 0, 7, func(context.Context, int, int) error { return nil })
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 1, TTL: time.Minute, StaleIfError: time.Hour})
			fill(t, c, 0, 1, Options{Pinned: true, Sliding: true, Tags: []string{"t"}})
			time.Sleep(time.Minute)
			reload(t.Context(), c)
			for range 3 {
				time.Sleep(40 * time.Second)
				value, _ := c.Get(0)
				require.Equal(t, 7, value)
			}
			require.ErrorIs(t, c.Set(1, 1), ErrFull)
			c.InvalidateTag("t")
			assert.Zero(t, c.Len())
		})
	}
}

func TestKeepWarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute}), &database{delay: 15 * time.Second}
		ended := ask(func() (int, error) { return 0, c.KeepWarm(withTimeout(t, 5*time.Minute-1), 0, 10*time.Second, db.load) })
		pass(15 * time.Second)
		for second := range 300 {
			if db.set(0, nil); second/15%3 == 1 {
				db.set(0, errDown)
			}
			require.True(t, has(c, 0), second)
			pass(time.Second)
		}
		require.ErrorIs(t, (<-ended).err, context.DeadlineExceeded)
		assert.EqualValues(t, 20, db.queries.Load(), "loads slower than the interval do not overlap")

		ended = ask(func() (int, error) { return 0, c.KeepWarmWith(t.Context(), 0, time.Hour, giving(db.load, Options{})) })
		pass(time.Minute)
		require.NoError(t, c.Close())
		require.ErrorIs(t, (<-ended).err, ErrClosed)
		assert.ErrorContains(t, c.KeepWarm(t.Context(), 0, 0, db.load), "interval")
	})
}

func TestF1PeekStaleSeesTheLongerWindow(t *testing.T) {
	for _, windows := range [][2]time.Duration{{time.Hour, time.Minute}, {time.Minute, time.Hour}} {
		synctest.Test(t, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, StaleWhileRevalidate: windows[0], StaleIfError: windows[1]})
			deadline := time.Now().Add(time.Second)
			fill(t, c, 7, 8, Options{TTL: time.Second, Sliding: true})
			for i, wait := range []time.Duration{time.Second - 1, 1, time.Hour - 1} {
				time.Sleep(wait)
				e, ok := c.PeekStale(7)
				require.True(t, ok)
				assert.True(t, deadline.Equal(e.ExpiresAt), "it does not slide")
				assert.Equal(t, Entry[int, int]{Key: 7, Value: 7, ExpiresAt: e.ExpiresAt, Stale: i > 0}, e)
			}
			assert.Equal(t, Stats{Entries: 1}, c.Stats())
			time.Sleep(time.Nanosecond)
			_, ok := c.PeekStale(7)
			assert.False(t, ok)
		})
	}
}

func TestF1ALoaderRevalidatesWithPeekStale(t *testing.T) {
	bothModes(t, func(t *testing.T) {
		eachLoad(t, func(t *testing.T, get way) {
			c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, StaleIfError: time.Hour})
			revalidate := func(_ context.Context, key int) (int, error) {
				if old, ok := c.PeekStale(key); ok {
					return old.Value, nil
				}
				return -1, nil
			}
			fill(t, c, 1, 3, Options{})
			time.Sleep(2 * time.Minute)
			c.Delete(2)
			for key, want := range map[int]int{1: 1, 2: -1} {
				_, err := get(c, t.Context(), key, revalidate)
				require.NoError(t, err)
				assert.Equal(t, want, valueOf(c, key))
			}
		})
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

// readEverySecond returns the last answer.
func readEverySecond(t *testing.T, seconds int, read func() (int, error)) (value int, err error) {
	t.Helper()
	for range seconds {
		value, err = read()
		pass(time.Second)
	}
	return value, err
}

func TestF2RefreshAfterReloadsByAge(t *testing.T) {
	for name, cfg := range map[string]Config[int, int]{
		"no TTL":                {},
		"sliding":               {TTL: 3 * time.Second, Sliding: true},
		"a later RefreshBefore": {TTL: time.Minute, RefreshBefore: time.Second},
		"MaxBytes":              {MaxBytes: 1 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, get way) {
				cfg.MaxEntries, cfg.RefreshAfter = 10, 10*time.Second
				c, db := mustNew(t, cfg), new(database)
				_, err := readEverySecond(t, 3600, func() (int, error) { return get(c, t.Context(), 1, db.load) })
				require.NoError(t, err)
				assert.EqualValues(t, 360, db.queries.Load())
				assert.EqualValues(t, 1, c.Stats().Misses)
			})
		})
	}
}

func TestF2TheSoonerRefreshWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: 10 * time.Second, RefreshBefore: 4 * time.Second, RefreshAfter: time.Hour})
		db := new(database)
		_, err := readEverySecond(t, 60, func() (int, error) { return c.GetOrLoad(t.Context(), 1, db.load) })
		require.NoError(t, err)
		assert.EqualValues(t, 10, db.queries.Load())
	})
}

func TestAnEntryKeepsItsOwnRefreshAfter(t *testing.T) {
	for name, cfg := range map[string]Config[int, int]{"MaxEntries": {MaxEntries: 10}, "MaxBytes": {MaxBytes: 1 << 20}} {
		inBubble(t, name, func(t *testing.T) {
			c, db := mustNew(t, cfg), new(database)
			require.NoError(t, c.SetWith(1, -1, Options{RefreshAfter: 10 * time.Second}))
			require.NoError(t, c.Set(2, -1))
			pass(6 * time.Second)
			assert.True(t, c.Touch(1, Forever))
			var saved bytes.Buffer
			require.NoError(t, c.Save(&saved))
			c = mustNew(t, cfg)
			require.NoError(t, c.Restore(&saved))

			read := func() (int, error) {
				_, _ = c.GetOrLoad(t.Context(), 2, db.load)
				return c.GetOrLoad(t.Context(), 1, db.load)
			}
			_, _ = readEverySecond(t, 4, read)
			assert.Zero(t, db.queries.Load())
			_, _ = readEverySecond(t, 21, read)
			assert.EqualValues(t, 3, db.queries.Load())

			db.set(0, errDown)
			pass(10 * time.Second)
			for range 100 {
				_, _ = read()
				synctest.Wait()
			}
			assert.EqualValues(t, 4, db.queries.Load(), "a failure pauses the reloads")
			require.NoError(t, c.checkInvariants())
		})
	}
}

func TestAValueOfUnknownAgeIsRefreshedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 10}), &database{row: 2}
		require.NoError(t, c.Set(1, 1))
		var saved bytes.Buffer
		require.NoError(t, c.Save(&saved))
		c = mustNew(t, Config[int, int]{MaxEntries: 10, RefreshAfter: time.Hour})
		require.NoError(t, c.Restore(&saved))
		value, err := readEverySecond(t, 2, func() (int, error) { return c.GetOrLoad(t.Context(), 1, db.load) })
		assert.Equal(t, reply{2, nil}, reply{value, err})
	})
}

func TestAValueThatIsNeverRefreshedStaysSoAfterARestore(t *testing.T) {
	cfg := Config[int, int]{MaxEntries: 10, RefreshAfter: time.Hour}
	c := mustNew(t, cfg)
	require.NoError(t, c.SetWith(1, 1, Options{RefreshAfter: Forever}))
	var saved bytes.Buffer
	require.NoError(t, c.Save(&saved))
	c = mustNew(t, cfg)
	require.NoError(t, c.Restore(&saved))
	_, fresh := c.Cached(1)
	assert.True(t, fresh)
}

func TestF2NotFoundIsRefreshed(t *testing.T) {
	for name, cfg := range map[string]Config[int, int]{"before": {RefreshBefore: 5 * time.Second}, "after": {RefreshAfter: 10 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, get way) {
				cfg.MaxEntries, cfg.NegativeTTL, cfg.ErrorBackoff = 100, 15*time.Second, 2*time.Second
				c, db := mustNew(t, cfg), &database{err: ErrNotFound}
				read := func() (int, error) { return get(c, t.Context(), 1, db.load) }
				_, err := readEverySecond(t, 100, read)
				require.ErrorIs(t, err, ErrNotFound)
				assert.EqualValues(t, 10, db.queries.Load())

				db.set(0, errDown)
				_, err = readEverySecond(t, 4, read)
				require.ErrorIs(t, err, ErrNotFound, "a reload that fails leaves the absence")
				assert.EqualValues(t, 12, db.queries.Load())

				db.set(7, nil)
				value, err := readEverySecond(t, 2, read)
				assert.Equal(t, reply{7, nil}, reply{value, err})
				assert.EqualValues(t, 1, c.Stats().Misses)
			})
		})
	}
}

func TestF2AnAbsenceHasItsOwnRefreshAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 10, NegativeTTL: time.Hour}), &database{err: ErrNotFound}
		_, err := readEverySecond(t, 100, func() (int, error) {
			e, err := c.GetOrLoadWith(t.Context(), 1, giving(db.load, Options{RefreshAfter: 10 * time.Second}))
			return e.Value, err
		})
		require.ErrorIs(t, err, ErrNotFound)
		assert.EqualValues(t, 10, db.queries.Load())
	})
}

func TestSoftTimeoutServesTheStaleValueAndKeepsTheLoad(t *testing.T) {
	cfg := Config[int, int]{MaxEntries: 10, TTL: time.Minute, StaleIfError: time.Hour, SoftTimeout: 20 * time.Millisecond, MaxLoads: 1}
	bothModes(t, func(t *testing.T) {
		eachWay(t, func(t *testing.T, get way) {
			c, db := mustNew(t, cfg), &database{delay: time.Second, row: 7}
			timed := func(key int) (int, time.Duration) {
				began := time.Now()
				value, err := get(c, t.Context(), key, db.load)
				require.NoError(t, err)
				return value, time.Since(began)
			}
			fill(t, c, 1, 3, Options{})
			pass(time.Minute)
			for _, key := range []int{1, 1, 2} { // the second joins a load, and the third is queued
				value, took := timed(key)
				assert.Equal(t, key, value)
				assert.Equal(t, cfg.SoftTimeout, took)
			}
			assert.EqualValues(t, 3, c.Stats().FallbackHits)
			assert.Zero(t, c.Stats().HitRatio())
			pass(2 * time.Second)
			assert.Equal(t, [2]int{7, 7}, [2]int{valueOf(c, 1), valueOf(c, 2)})

			value, took := timed(3)
			assert.Equal(t, 7, value)
			assert.Equal(t, time.Second, took, "a key with no stale value waits")

			pass(time.Minute)
			time.AfterFunc(time.Millisecond, func() { c.Delete(1) })
			_, took = timed(1)
			assert.Equal(t, time.Second, took, "so does one whose stale value is invalidated")
		})
	})
}

func TestSoftTimeoutDoesNotWaitForAQuickLoader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, StaleIfError: time.Hour, SoftTimeout: time.Millisecond})
		require.NoError(t, c.Set(1, 1))
		pass(time.Minute)
		slow, began := giving((&database{delay: time.Second, row: 7}).load, Options{}), time.Now()
		e, err := c.GetOrLoadVia(t.Context(), 1, slow, slow)
		assert.Equal(t, reply{1, nil}, reply{e.Value, err})
		assert.Equal(t, time.Millisecond, time.Since(began))
		pass(time.Second)
		assert.Equal(t, 7, valueOf(c, 1))
	})
}

func TestWarmWaitsForTheReloadsThatItStarts(t *testing.T) {
	for name, cfg := range map[string]Config[int, int]{
		"due":          {RefreshAfter: time.Minute},
		"stale":        {TTL: time.Minute, StaleWhileRevalidate: time.Hour},
		"soft timeout": {TTL: time.Minute, StaleIfError: time.Hour, SoftTimeout: time.Millisecond},
	} {
		inBubble(t, name, func(t *testing.T) {
			cfg.MaxEntries = 10
			c := mustNew(t, cfg)
			fill(t, c, 0, 3, Options{})
			pass(time.Minute)
			defer pass(time.Minute)
			db, began := &database{delay: time.Second, row: 7}, time.Now()
			require.NoError(t, c.Warm(t.Context(), slices.Values([]int{0, 1, 2}), bulkOf(db.load), WarmConfig{BatchSize: 1, Concurrency: 1}))
			assert.Equal(t, 3*time.Second, time.Since(began), "one batch at a time")
			assert.Equal(t, map[int]int{0: 7, 1: 7, 2: 7}, maps.Collect(c.All()))
		})
	}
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

func TestF2AFailedRefreshBringsNoReloadForward(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Hour, Sliding: true, RefreshBefore: time.Minute})
		require.NoError(t, c.Set(0, 1))
		db := &database{err: errDown}
		_, err := c.Refresh(t.Context(), 0, db.load)
		require.ErrorIs(t, err, errDown)
		for range 50 {
			pass(time.Minute)
			_, err = c.GetOrLoad(t.Context(), 0, db.load)
			require.NoError(t, err)
		}
		assert.EqualValues(t, 1, db.queries.Load())
	})
}
