package defter

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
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

func TestF3ATagReachesALoadThatNamesItLater(t *testing.T) {
	single := func(c *Cache[int, int], db *database, tags []string) (int, error) {
		e, err := c.GetOrLoadWith(context.Background(), 0, giving(db.load, Options{Tags: tags}))
		return e.Value, err
	}
	bulk := func(c *Cache[int, int], db *database, tags []string) (int, error) {
		entries, err := c.GetOrLoadManyWith(context.Background(), []int{0}, func(ctx context.Context, _ []int) (map[int]Loaded[int], error) {
			if value, err := db.load(ctx, 0); err == nil {
				return map[int]Loaded[int]{0: {Value: value, Options: Options{Tags: tags}}}, nil
			}
			return nil, nil
		})
		return entries[0].Value, err
	}
	for name, c := range map[string]struct {
		tags    []string
		err     error
		reached bool
	}{
		"tagged":             {[]string{"other", "t"}, nil, true},
		"spared":             {[]string{"other"}, nil, false},
		"untagged":           {nil, nil, false},
		"tagged not found":   {[]string{"t"}, ErrNotFound, true},
		"untagged not found": {nil, ErrNotFound, true},
	} {
		inBubble(t, name, func(t *testing.T) {
			for _, get := range []func(*Cache[int, int], *database, []string) (int, error){single, bulk} {
				cache := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour})
				db := &database{row: 1, err: c.err, delay: time.Second}
				call := func() (int, error) { return get(cache, db, c.tags) }
				first, early := ask(call), ask(call)
				db.set(2, nil)
				cache.InvalidateTag("unknown", "t")
				late := ask(call)

				assert.Equal(t, <-first, <-early)
				want := map[bool]int{true: 2, false: 1}[c.reached]
				assert.Equal(t, reply{value: want}, <-late)
				assert.Equal(t, want, valueOf(cache, 0))
				assert.EqualValues(t, want, db.queries.Load())
				assert.EqualValues(t, 3, cache.Stats().Misses)
			}
		})
	}
}

func TestF3ATagReachesAReloadWhoseEntryWasEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 1})
		fill(t, c, 0, 1, Options{Tags: []string{"t"}})
		reload := ask(func() (int, error) { return c.Refresh(t.Context(), 0, (&database{delay: time.Second}).load) })
		fill(t, c, 1, 2, Options{})
		c.InvalidateTag("t")
		<-reload
		assert.False(t, has(c, 0))
	})
}

// If values went in a pass of their own, a key could be deleted twice, or slip between the passes.
func TestF3ATagTakesValuesAndNegativeEntriesInOnePass(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 100, Shards: 2, NegativeTTL: time.Hour})
	setHashMask(c, 0) // every key is in the first shard
	opts := Options{Tags: []string{"t"}}
	require.NoError(t, c.SetWith(1, 1, opts))
	_, err := c.GetOrLoadWith(t.Context(), 2, func(context.Context, int) (int, Options, error) { return 0, opts, ErrNotFound })
	require.ErrorIs(t, err, ErrNotFound)

	c.engine.shards[1].mu.Lock()
	var call sync.WaitGroup
	call.Go(func() { c.InvalidateTag("t") })
	bothGone := func() bool { return !has(c, 1) && c.engine.shards[0].remembered(keyOf(c, 2)).err == nil }
	assert.Eventually(t, bothGone, 10*time.Second, time.Millisecond)
	c.engine.shards[1].mu.Unlock()
	call.Wait()
}

func TestF3UnknownTagsLeaveNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100})
		hung := ask(func() (int, error) { return c.GetOrLoad(t.Context(), 0, (&database{delay: time.Hour}).load) })
		before := liveHeap()
		for i := range scaled(1_000_000) {
			c.InvalidateTag(fmt.Sprint(i))
		}
		<-hung
		assert.Less(t, liveHeap()-before, int64(100<<10))
		pass(time.Hour)
		runtime.KeepAlive(c)
	})
}

func TestF4BatchesShareTheirFlights(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := mustNew(t, Config[int, int]{MaxEntries: 1000, NegativeTTL: time.Hour, Shards: 8}), time.Now()
		var asked [100]atomic.Int64
		load := func(_ context.Context, keys []int) (map[int]int, error) {
			time.Sleep(time.Second)
			values := map[int]int{-1: -1}
			for _, key := range keys {
				if asked[key].Add(1); key%10 != 0 {
					values[key] = key
				}
			}
			clear(keys)
			return values, nil
		}
		together(20, func(i int) {
			keys := rand.New(rand.NewPCG(1, uint64(i))).Perm(100)
			if i%2 == 0 {
				_, _ = c.GetOrLoad(t.Context(), 1, func(ctx context.Context, key int) (int, error) {
					values, err := load(ctx, []int{key})
					return values[key], err
				})
				return
			}
			values, err := c.GetOrLoadMany(t.Context(), append(keys, keys...), load)
			assert.NoError(t, err)
			assert.Len(t, values, 90)
		})
		for key := range asked {
			assert.EqualValues(t, 1, asked[key].Load(), key)
		}
		values, err := c.GetOrLoadMany(t.Context(), nil, load)
		require.NoError(t, err)
		assert.Empty(t, values)
		assert.Equal(t, time.Second, time.Since(began))
		assert.Equal(t, 90, c.Len())
	})
}

func TestF4AFailedBatchReturnsWhatItHas(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour})
	fill(t, c, 1, 2, Options{})
	values, err := c.GetOrLoadMany(t.Context(), []int{1, 2, 3}, func(_ context.Context, keys []int) (map[int]int, error) {
		assert.Equal(t, []int{2, 3}, keys)
		return map[int]int{2: 2}, errDown
	})
	require.ErrorIs(t, err, errDown)
	assert.Equal(t, map[int]int{1: 1, 2: 2}, values)
	assert.Zero(t, c.Stats().Negatives)
}

func TestF4AKeyOfABatchCanFailAlone(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour})
	entries, err := c.GetOrLoadManyWith(t.Context(), []int{1, 2, 3}, func(context.Context, []int) (map[int]Loaded[int], error) {
		return map[int]Loaded[int]{1: {Value: 1}, 2: {Err: errDown}, 3: {Err: ErrNotFound, Options: Options{Tags: []string{"t"}}}}, nil
	})
	require.ErrorIs(t, err, errDown)
	assert.Equal(t, map[int]Entry[int, int]{1: {Key: 1, Value: 1}}, entries)
	assert.Equal(t, 1, c.Stats().Negatives)
	c.InvalidateTag("t")
	assert.Zero(t, c.Stats().Negatives)
}

func TestWarm(t *testing.T) {
	upTo := func(n int) []int { return rand.New(rand.NewPCG(1, 1)).Perm(n) }
	inBubble(t, "in paced batches", func(t *testing.T) {
		c, began := mustNew(t, Config[int, int]{MaxEntries: 1000}), time.Now()
		var progress []int
		cfg := WarmConfig{BatchSize: 10, Concurrency: 2, Progress: func(done int) { progress = append(progress, done) }}
		require.NoError(t, c.Warm(t.Context(), slices.Values(upTo(45)), bulkOf((&database{delay: time.Second}).load), cfg))
		assert.Equal(t, []int{10, 20, 30, 40, 45}, progress)
		assert.Equal(t, 25*time.Second, time.Since(began))
		assert.Equal(t, 45, c.Len())
	})
	inBubble(t, "until an error", func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 1000}), &database{err: errDown}
		require.ErrorIs(t, c.Warm(t.Context(), slices.Values(upTo(100)), bulkOf(db.load), WarmConfig{BatchSize: 1}), errDown)
		assert.EqualValues(t, 4, db.queries.Load())
		assert.ErrorContains(t, c.Warm(t.Context(), nil, bulkOf(db.load), WarmConfig{BatchSize: -1}), "BatchSize")
	})
	inBubble(t, "past a panic", func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 1000, Guard: func(int) bool { panic("boom") }})
		assert.ErrorContains(t, c.Warm(t.Context(), slices.Values(upTo(1)), bulkOf(new(database).load), WarmConfig{}), "boom")
	})
}

func TestF5CacheAndStoreAgree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		for round := range uint64(200) {
			var store atomic.Int64
			c.Delete(0)
			together(6, func(i int) {
				random := rand.New(rand.NewPCG(round, uint64(i)))
				dawdle := func() { time.Sleep(time.Duration(random.IntN(10))) }
				if dawdle(); i%2 == 0 {
					_, _ = c.Refresh(t.Context(), 0, func(context.Context, int) (int, error) { defer dawdle(); return int(store.Load()), nil })
					return
				}
				assert.NoError(t, c.WriteThrough(t.Context(), 0, i, func(_ context.Context, _, value int) error {
					dawdle()
					store.Store(int64(value))
					dawdle()
					return nil
				}))
			})
			require.EqualValues(t, store.Load(), valueOf(c, 0), "round %d", round)
		}
		require.NoError(t, c.checkInvariants())
	})
}

func TestF5AnUncertainSaveLeavesTheKeyAbsent(t *testing.T) {
	for name, during := range map[string]func(c *Cache[int, int]) error{
		"Delete":        func(c *Cache[int, int]) error { c.Delete(0); return nil },
		"Set":           func(c *Cache[int, int]) error { return c.Set(0, 2) },
		"Clear":         func(c *Cache[int, int]) error { c.Clear(); return nil },
		"InvalidateTag": func(c *Cache[int, int]) error { c.InvalidateTag("new"); return nil },
		"failure":       func(*Cache[int, int]) error { return errDown },
		"Goexit":        func(*Cache[int, int]) error { runtime.Goexit(); return nil },
	} {
		c := mustNew(t, Config[int, int]{MaxEntries: 10})
		fill(t, c, 0, 1, Options{Pinned: true})
		var writer sync.WaitGroup
		writer.Go(func() {
			err := c.WriteThroughWith(t.Context(), 0, 1, Options{Tags: []string{"new"}}, func(context.Context, int, int) error { return during(c) })
			assert.Equal(t, name == "failure", err != nil, name)
		})
		writer.Wait()
		assert.False(t, has(c, 0), name)
		require.NoError(t, c.checkInvariants())
	}
}

func TestF5ASlowSaveDelaysOnlyItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := mustNew(t, Config[int, int]{MaxEntries: 10}), time.Now()
		save := func(_ context.Context, _, seconds int) error {
			time.Sleep(time.Duration(seconds) * time.Second)
			return nil
		}
		slow := ask(func() (int, error) { return 0, c.WriteThrough(t.Context(), 0, 60, save) })
		require.NoError(t, c.WriteThrough(t.Context(), 1, 0, save))
		assert.Zero(t, time.Since(began))
		require.ErrorIs(t, c.WriteThrough(withTimeout(t, time.Second), 0, 0, save), context.DeadlineExceeded)
		<-slow
		assert.Equal(t, 60, valueOf(c, 0))
	})
}
