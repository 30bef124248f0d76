package defter

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/race"
)

// The tests of promises S1 to S7. docs/guarantees.md states them.

func TestS1SetThenGetHits(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		c := mustNew(t, Config[int, int]{MaxEntries: 2000, Policy: policy, TTL: time.Hour})
		for i := range scaled(50_000) {
			key := i * i % 7001
			require.NoError(t, c.Set(key, i))
			if value, ok := c.Get(key); !ok || value != i {
				t.Fatalf("key %d is %d, %v; want %d", key, value, ok, i)
			}
		}
		require.NoError(t, c.checkInvariants())
	})
}

func TestS1AHitAllocatesNothing(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		c := mustNew(t, Config[string, string]{MaxEntries: 10, Policy: policy, TTL: time.Hour, RefreshBefore: time.Minute})
		require.NoError(t, c.Set("plain", "v"))
		require.NoError(t, c.SetWith("rich", "v", Options{Sliding: true, Tags: []string{"t"}}))
		load := func(context.Context, string) (string, error) { return "", errDown }
		loadWith := func(context.Context, string) (string, Options, error) { return "", Options{}, errDown }
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			for _, key := range [...]string{"plain", "rich"} {
				c.Get(key)
				_, _ = c.GetOrLoad(context.Background(), key, load)
				_, _ = c.GetOrLoadWith(context.Background(), key, loadWith)
			}
		}))
		assert.Zero(t, c.Stats().Misses)
	})
}

func TestS5OnRemoveMayUseTheCache(t *testing.T) {
	var c *Cache[int, int]
	var causes []Cause
	c = mustNew(t, Config[int, int]{MaxEntries: 1, OnRemove: func(key, _ int, cause Cause) {
		if causes = append(causes, cause); key == 1 && cause == Evicted {
			c.Delete(2)
		}
	}})
	fill(t, c, 1, 2, Options{})
	fill(t, c, 1, 4, Options{})
	c.Clear()
	assert.Equal(t, []Cause{Replaced, Evicted, Deleted, Deleted}, causes)
}

// captureLog diverts the default logger for the rest of the test.
func captureLog(t *testing.T) *strings.Builder {
	var out strings.Builder
	was := slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(&out, nil)))
	t.Cleanup(func() { slog.SetDefault(was) })
	return &out
}

func TestS5APanicLosesNoCallbackAndHoldsNoLock(t *testing.T) {
	log := captureLog(t)
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		c := mustNew(t, Config[int, int]{MaxEntries: 3, TTL: time.Second, OnRemove: func(int, int, Cause) {
			calls.Add(1)
			panic("boom")
		}})
		fill(t, c, 0, 3, Options{})
		assert.PanicsWithValue(t, "boom", c.Clear)
		assert.EqualValues(t, 3, calls.Load())

		fill(t, c, 0, 3, Options{})
		_, err := c.GetOrLoad(t.Context(), 3, new(database).load)
		require.NoError(t, err)
		pass(3 * time.Second)
		assert.EqualValues(t, 7, calls.Load())
		require.NoError(t, c.checkInvariants())
	})
	assert.Equal(t, 6, strings.Count(log.String(), "OnRemove panicked"))
}

func TestS5EveryValueLeavesOnceInARace(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		const writers, writes = 4, 2000
		var balance [writers * writes]atomic.Int32
		c := mustNew(t, Config[int, int]{
			MaxEntries: 50, Shards: 4, Policy: policy, TTL: 50 * time.Microsecond,
			OnRemove: func(_, value int, _ Cause) { balance[value].Add(-1) },
		})
		together(writers, func(w int) {
			for i := w * writes; i < (w+1)*writes; i++ {
				if c.SetWith(i*7%100, i, Options{Tags: []string{fmt.Sprint(i % 3)}}) == nil {
					balance[i].Add(1)
				}
				switch i % 50 {
				case 1:
					c.InvalidateTag("0")
				case 2:
					c.DeleteFunc(func(key, _ int) bool { return key%2 == 0 })
				case 3:
					c.Clear()
				default:
					c.Touch(i%100, time.Hour)
				}
			}
			if w == 0 {
				assert.NoError(t, c.Close())
			}
		})
		// A sweep may still be running its callbacks.
		require.Eventually(t, func() bool {
			for i := range balance {
				if balance[i].Load() != 0 {
					return false
				}
			}
			return true
		}, 10*time.Second, time.Millisecond)
	})
}

func TestS5EveryLoadedValueIsReportedOnce(t *testing.T) {
	type cache = *Cache[int, int]
	for name, tc := range map[string]struct {
		cfg       Config[int, int]
		meanwhile func(cache)
		want      Cause
	}{
		"kept":        {want: Deleted}, // by Close
		"set":         {meanwhile: func(c cache) { _ = c.Set(1, 0) }, want: Replaced},
		"deleted":     {meanwhile: func(c cache) { c.Delete(1) }, want: Deleted},
		"cleared":     {meanwhile: cache.Clear, want: Deleted},
		"closed":      {meanwhile: func(c cache) { _ = c.Close() }, want: Deleted},
		"timed out":   {cfg: Config[int, int]{LoadTimeout: time.Millisecond}, want: Deleted},
		"just late":   {cfg: Config[int, int]{LoadTimeout: time.Second}, want: Deleted},
		"too large":   {cfg: Config[int, int]{MaxWeight: 1, Size: func(int, int) int64 { return 2 }}, want: Deleted},
		"Size panics": {cfg: Config[int, int]{MaxWeight: 1, Size: func(int, int) int64 { panic("no") }}, want: Deleted},
	} {
		t.Run(name, func(t *testing.T) {
			bothModes(t, func(t *testing.T) {
				eachLoad(t, func(t *testing.T, get way) {
					var mu sync.Mutex
					var causes []Cause
					cfg := tc.cfg
					cfg.MaxEntries, cfg.OnRemove = 10, func(_, value int, cause Cause) {
						mu.Lock()
						defer mu.Unlock()
						if value == 7 {
							causes = append(causes, cause)
						}
					}
					c, db := mustNew(t, cfg), &database{delay: time.Second, row: 7}
					answer := ask(func() (int, error) { return get(c, t.Context(), 1, db.load) })
					if tc.meanwhile != nil {
						tc.meanwhile(c)
					}
					pass(time.Minute)
					<-answer
					require.NoError(t, c.Close())
					assert.Equal(t, []Cause{tc.want}, causes)
				})
			})
		})
	}
}

func TestS5AValueThatWasNotAskedForIsReported(t *testing.T) {
	var removed []int
	c := mustNew(t, Config[int, int]{MaxEntries: 10, OnRemove: func(key, _ int, _ Cause) { removed = append(removed, key) }})
	values, err := c.GetOrLoadMany(t.Context(), []int{1}, func(context.Context, []int) (map[int]int, error) { return map[int]int{1: 1, 2: 2}, nil })
	require.NoError(t, err)
	assert.Equal(t, map[int]int{1: 1}, values)
	assert.Equal(t, []int{2}, removed)
}

func TestS5OnRemoveOfAValueNotAskedForMayLoadAKeyOfTheBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *Cache[int, int]
		var seen reply
		c = mustNew(t, Config[int, int]{MaxEntries: 10, OnRemove: func(int, int, Cause) {
			seen.value, seen.err = c.GetOrLoad(t.Context(), 1, new(database).load)
		}})
		_, err := c.GetOrLoadMany(t.Context(), []int{1}, func(context.Context, []int) (map[int]int, error) { return map[int]int{1: 7, 2: 2}, nil })
		require.NoError(t, err)
		assert.Equal(t, reply{value: 7}, seen)
	})
}

func TestS6ADroppedCacheIsCollected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		goroutines := runtime.NumGoroutine()
		dropped := func() weak.Pointer[Cache[int, int]] {
			var c *Cache[int, int]
			c = mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Hour, OnRemove: func(int, int, Cause) { c.Len() }})
			for range 2 {
				_, err := c.GetOrLoad(t.Context(), 1, new(database).load)
				require.NoError(t, err)
			}
			pass(2 * time.Minute)
			assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines, "an idle cache has no goroutine")
			return weak.Make(c)
		}()
		liveHeap()
		assert.Nil(t, dropped.Value())
	})
}

func TestS6CloseWaitsForNoLoaderOrSave(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		var removed []int
		c := mustNew(t, Config[int, int]{MaxEntries: 10, MaxLoads: 1, OnRemove: func(key, _ int, _ Cause) { removed = append(removed, key) }})
		fill(t, c, 0, 1, Options{})
		release, contexts := make(chan struct{}), make(chan context.Context, 2)
		stuck := func(ctx context.Context, _ int) (int, error) { contexts <- ctx; <-release; return 1, nil }
		save := func(context.Context, int, int) error { <-release; return nil }
		running := ask(func() (int, error) { return get(c, t.Context(), 1, stuck) })
		c.Delete(1) // a superseded load is cancelled too
		queued := ask(func() (int, error) { return get(c, t.Context(), 2, stuck) })
		saving := ask(func() (int, error) { return 0, c.WriteThrough(t.Context(), 3, 3, save) })
		waiting := ask(func() (int, error) { return 0, c.WriteThrough(t.Context(), 3, 3, save) })

		require.NoError(t, c.Close())
		require.NoError(t, c.Close())
		_, late := get(c, t.Context(), 4, stuck)
		_, update := c.Update(4, func(int, bool) (int, bool) { return 1, true })
		for i, err := range []error{(<-running).err, (<-queued).err, (<-waiting).err, late, update, c.Set(4, 4), c.SetMaxEntries(5)} {
			assert.ErrorIs(t, err, ErrClosed, i)
		}
		assert.ErrorIs(t, (<-contexts).Err(), context.Canceled)

		close(release)
		require.NoError(t, (<-saving).err)
		synctest.Wait()
		assert.Equal(t, []int{0, 1}, removed, "with the value that came late")
		assert.Empty(t, contexts)
		assert.Zero(t, c.Len())
		require.NoError(t, c.checkInvariants())
	})
}

func TestS7AllYieldsEachStayingKeyOnce(t *testing.T) {
	for _, policy := range []Policy{Adaptive, LRU} {
		const staying = 3000
		c := mustNew(t, Config[int, int]{MaxEntries: Unlimited, Shards: 1, Policy: policy})
		fill(t, c, 0, staying, Options{})
		met, steps := make([]int, staying), 0
		for key := range c.All() {
			if key >= staying {
				continue
			}
			met[key]++
			fill(t, c, staying-1-key, staying-key, Options{})
			switch steps++; steps % 1000 {
			case 100:
				fill(t, c, staying, 5*staying, Options{})
			case 600:
				assert.Equal(t, 4*staying, c.DeleteFunc(func(key, _ int) bool { return key >= staying }))
			}
		}
		assert.Equal(t, slices.Repeat([]int{1}, staying), met)
	}
}

// The table keeps short string keys as bytes, and the others as they are.

// numberedKeys returns n keys, most of which are short.
func numberedKeys(n int) map[string]string {
	keys := map[string]string{"": "empty"}
	for i := 1; i < n; i++ {
		keys[fmt.Sprintf("%0*d", [...]int{1, 7, 8, 9, 16, 25, 32, 32, 32, 100}[i%10], i)] = fmt.Sprint(i % 3)
	}
	return keys
}

func TestEveryWayOutGivesTheKeysThatWentIn(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		cfg, want := Config[string, string]{MaxEntries: Unlimited, Shards: 1, Policy: policy}, numberedKeys(5000)
		c := mustNew(t, cfg)
		for key, value := range want {
			require.NoError(t, c.Set(key, value))
			require.NoError(t, c.SetWith(key, value, Options{Tags: []string{value}}))
		}
		assert.Equal(t, want, maps.Collect(c.All()))

		var saved bytes.Buffer
		require.NoError(t, c.Save(&saved))
		c = mustNew(t, cfg)
		require.NoError(t, c.Restore(&saved))
		c.InvalidateTag("0")
		c.DeleteFunc(func(key, _ string) bool { return want[key] == "1" })
		maps.DeleteFunc(want, func(_, value string) bool { return value == "0" || value == "1" })
		assert.Equal(t, want, maps.Collect(c.All()))
		require.NoError(t, c.checkInvariants())
	})
}

func TestEvictingAStringKeyAllocatesNothing(t *testing.T) {
	keys := make([]string, 10_000)
	for i := range keys {
		keys[i] = fmt.Sprint("product:", i)
	}
	for _, onRemove := range []func(string, string, Cause){nil, func(string, string, Cause) {}} {
		c, next := mustNew(t, Config[string, string]{MaxEntries: 1000, OnRemove: onRemove}), 0
		set := func() {
			_ = c.Set(keys[next], "")
			next++
		}
		for range 5000 {
			set()
		}
		allocs := testing.AllocsPerRun(1000, set)
		if onRemove == nil || !race.Enabled { // with which a sync.Pool drops what it is given
			assert.Zero(t, allocs)
		}
		assert.Equal(t, 1000, c.Len())
	}
}

func TestSetAllocatesNothing(t *testing.T) {
	const size = 1000
	for name, tc := range map[string]struct {
		cfg  Config[int, int]
		opts Options
	}{
		"plain":    {},
		"own TTL":  {opts: Options{TTL: time.Minute}},
		"sliding":  {opts: Options{TTL: time.Minute, Sliding: true}},
		"pinned":   {opts: Options{Pinned: true}},
		"OnRemove": {cfg: Config[int, int]{OnRemove: func(int, int, Cause) {}}},
		"MaxBytes": {cfg: Config[int, int]{MaxBytes: 1 << 20}},
	} {
		for policy := Adaptive; policy <= NoEviction; policy++ {
			t.Run(fmt.Sprint(name, "/", policy), func(t *testing.T) {
				tc.cfg.MaxEntries, tc.cfg.Policy, tc.cfg.TTL = size, policy, time.Hour
				c, key := mustNew(t, tc.cfg), 0
				var failure error
				overwriteAndAdd := func() {
					if tc.opts.Pinned || policy == NoEviction {
						c.Delete(key - size)
					}
					for range 2 {
						if err := c.SetWith(key, key, tc.opts); err != nil {
							failure = err
						}
					}
					key++
				}
				for range 5 * size {
					overwriteAndAdd()
				}
				allocs := testing.AllocsPerRun(size, overwriteAndAdd)
				if tc.cfg.OnRemove == nil || !race.Enabled { // with which a sync.Pool drops what it is given
					assert.Zero(t, allocs)
				}
				require.NoError(t, failure)
				assert.Equal(t, size, c.Len())
			})
		}
	}
}

func TestGetOfConvertedBytesAllocatesNothing(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		c := mustNew(t, Config[string, string]{MaxEntries: 10, Policy: policy, TTL: time.Hour, Sliding: true})
		require.NoError(t, c.Set("present", "v"))
		keys := [][]byte{[]byte("present"), []byte("absent")}
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			for _, key := range keys {
				c.Get(string(key))
			}
		}))
		assert.InDelta(t, 0.5, c.Stats().HitRatio(), 0)
	})
}

func TestAnObserverMayKeepAKeyOfConvertedBytes(t *testing.T) {
	c := mustNew(t, Config[string, string]{MaxEntries: 10})
	var missed []string
	c.Observe(Observer[string]{Miss: func(key string) { missed = append(missed, key) }})
	buffer := []byte("key 0")
	for range 3 {
		c.Get(string(buffer))
		buffer[4]++
	}
	assert.Equal(t, []string{"key 0", "key 1", "key 2"}, missed)
}

func TestNewNamesTheFieldAtFault(t *testing.T) {
	type config = Config[int, int]
	for want, cfg := range map[string]config{
		"Unlimited":            {},
		"MaxEntries":           {MaxEntries: -2},
		"MaxBytes":             {MaxBytes: -1},
		"Policy":               {MaxEntries: 1, Policy: NoEviction + 1},
		"Shards":               {MaxEntries: 1, Shards: -1},
		"TTL":                  {MaxEntries: 1, TTL: -1},
		"Jitter is 1.1":        {MaxEntries: 1, Jitter: 1.1},
		"Jitter is NaN":        {MaxEntries: 1, Jitter: math.NaN()},
		"NegativeTTL":          {MaxEntries: 1, NegativeTTL: -1},
		"LoadTimeout":          {MaxEntries: 1, LoadTimeout: -1},
		"MaxLoads":             {MaxEntries: 1, MaxLoads: -1},
		"ErrorBackoff":         {MaxEntries: 1, ErrorBackoff: -1},
		"RefreshBefore":        {MaxEntries: 1, RefreshBefore: -1},
		"StaleWhileRevalidate": {MaxEntries: 1, StaleWhileRevalidate: -1},
		"StaleIfError":         {MaxEntries: 1, StaleIfError: -1},
	} {
		_, err := New(cfg)
		assert.ErrorContains(t, err, want)
	}
}

func TestShardsFollowTheCap(t *testing.T) {
	for _, c := range []struct {
		cfg  Config[int, int]
		want int
	}{
		{Config[int, int]{MaxEntries: 1023}, 1},
		{Config[int, int]{MaxEntries: 1024}, 2},
		{Config[int, int]{MaxBytes: 4 << 20}, 4},
		{Config[int, int]{MaxEntries: 1 << 20, Shards: 1}, 1},
		{Config[int, int]{MaxEntries: 1 << 20, Shards: 100}, 64},
		{Config[int, int]{MaxEntries: Unlimited, Shards: math.MaxInt}, 1024},
		{Config[int, int]{MaxEntries: 1 << 20, Policy: VolatileTTL}, 1},
	} {
		assert.Equal(t, c.want, mustNew(t, c.cfg).Config().Shards, "%+v", c.cfg)
	}
}

func TestHitRatio(t *testing.T) {
	assert.Zero(t, Stats{}.HitRatio())
	assert.Equal(t, 0.6, Stats{Hits: 1, NegativeHits: 2, StaleHits: 3, Misses: 4}.HitRatio())
}

func TestL6HitRatioFallsInAnOutage(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour, ErrorBackoff: time.Hour})
		for key, err := range []error{nil, ErrNotFound} {
			for range 5 {
				_, _ = get(c, t.Context(), key, (&database{err: err}).load)
			}
		}
		assert.InDelta(t, 0.8, c.Stats().HitRatio(), 1e-9)
		for range 10 {
			_, err := get(c, t.Context(), 2, (&database{err: errDown}).load)
			require.ErrorIs(t, err, errDown)
		}
		s := c.Stats()
		assert.Equal(t, Stats{Hits: 4, Misses: 3, NegativeHits: 13, ErrorHits: 9, Loads: 3, LoadErrors: 1, Entries: 1, Negatives: 2}, s)
		assert.InDelta(t, 0.4, s.HitRatio(), 1e-9)
	})
}

func TestL6StatsShowTheLoadsUnderWay(t *testing.T) {
	type loads struct {
		loading, queued int
		oldest          time.Duration
	}
	bothModes(t, func(t *testing.T) {
		eachLoad(t, func(t *testing.T, get way) {
			c := mustNew(t, Config[int, int]{MaxEntries: 100, Shards: 4, MaxLoads: 2, DisableStats: true})
			db := &database{delay: 10 * time.Second}
			for key := range 3 {
				ask(func() (int, error) { return get(c, t.Context(), key, db.load) })
				time.Sleep(time.Second)
			}
			// They run from 0 to 10 s, from 1 to 11 s, and from 10 to 20 s.
			for _, want := range []loads{{2, 1, 3 * time.Second}, {2, 0, 9 * time.Second}, {1, 0, 7 * time.Second}, {}} {
				s := c.Stats()
				assert.Equal(t, want, loads{s.Loading, s.Queued, s.OldestLoad})
				pass(7 * time.Second)
			}
		})
	})
}

// The writer replaces keys in a small table, so that a new key often takes the place of one with a
// similar hash. Readers wait for the key that comes next.
func TestLoadsThatAreStuckOrGivenUpAreVisible(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 10, InlineLoads: true}), &database{delay: time.Hour}
		ctx, cancel := context.WithCancel(t.Context())
		answer := ask(func() (int, error) { return c.GetOrLoad(ctx, 5, db.loadUntilDone) })
		pass(3 * time.Second)
		running := map[int]time.Duration{}
		for key, took := range c.RunningLoads() {
			running[key] = took
		}
		assert.Equal(t, map[int]time.Duration{5: 3 * time.Second}, running)
		cancel()
		require.ErrorIs(t, (<-answer).err, context.Canceled)
		assert.Equal(t, Stats{Misses: 1, AbandonedLoads: 1}, c.Stats())
	})
}

func TestGetEntryIsGetWithTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, Sliding: true, StaleIfError: time.Hour})
		var missed []int
		c.Observe(Observer[int]{Miss: func(key int) { missed = append(missed, key) }})
		require.NoError(t, c.Set(1, 2))
		pass(time.Second)
		e, ok := c.GetEntry(1)
		assert.True(t, ok && e.Key == 1 && e.Value == 2 && e.ExpiresAt.Equal(time.Now().Add(time.Minute)), e)
		pass(time.Minute)
		e, ok = c.GetEntry(1)
		assert.True(t, !ok && e == Entry[int, int]{})
		assert.Equal(t, []int{1}, missed)
		assert.InDelta(t, 0.5, c.Stats().HitRatio(), 0)
	})
}

func TestS1AKeyThatWasFoundIsFoundAgain(t *testing.T) {
	const held = 16
	oversubscribe(t)
	c := mustNew(t, Config[int, int]{MaxEntries: Unlimited, Shards: 1})
	var coming atomic.Int64
	write := func(key int) error {
		coming.Store(int64(key))
		c.Delete(key - held)
		return c.Set(key, key)
	}
	read := func(int) error {
		key := int(coming.Load())
		_, found := c.Get(key)
		_, again := c.Get(key)
		if found && !again && int(coming.Load()) < key+held {
			return fmt.Errorf("key %d was a hit, and then a miss", key)
		}
		return nil
	}
	raceFor(t, 500*time.Millisecond, write, read, read, read)
}

// All and Save go in the order of the hashes, so keys that are written back arrive one segment at a time.
func TestS1KeysMayArriveInTheOrderOfAll(t *testing.T) {
	const n = 10_000
	for name, refill := range map[string]func(t *testing.T, c *Cache[int, int]){
		"Restore after Clear": func(t *testing.T, c *Cache[int, int]) {
			data := saved(t, c)
			c.Clear()
			require.NoError(t, c.Restore(data))
		},
		"Set after Clear": func(t *testing.T, c *Cache[int, int]) {
			var keys []int
			for key := range c.All() {
				keys = append(keys, key)
			}
			c.Clear()
			for _, key := range keys {
				fill(t, c, key, key+1, Options{})
			}
		},
		"Set after Delete": func(t *testing.T, c *Cache[int, int]) {
			for key := range c.All() {
				if c.Len() > n/15 {
					c.Delete(key)
				}
			}
			fill(t, c, 0, n, Options{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 1 << 20, Shards: 1})
			fill(t, c, 0, n, Options{})
			refill(t, c)
			require.NoError(t, c.checkInvariants())
			assert.Equal(t, n, c.Len())
			for key := range n {
				require.True(t, has(c, key), key)
			}
		})
	}
}

func TestEveryGuaranteeHasATest(t *testing.T) {
	files, err := filepath.Glob("*_test.go")
	require.NoError(t, err)
	tested := map[string]bool{}
	for _, file := range files {
		maps.Copy(tested, matchesIn(t, file, `(?m)^func Test([A-Z]\d+)`))
	}
	promised := matchesIn(t, "docs/guarantees.md", `(?m)^\*\*([A-Z]\d+)\. `)
	require.NotEmpty(t, promised)
	assert.Equal(t, promised, tested, "the numbers in docs/guarantees.md, and those that start the name of a test")
}

// matchesIn returns what the pattern's one group matches in the file.
func matchesIn(t *testing.T, file, pattern string) map[string]bool {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	found := map[string]bool{}
	for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
		found[string(match[1])] = true
	}
	return found
}
