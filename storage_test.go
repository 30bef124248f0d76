package defter

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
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

func TestS1UpdatesAreNeverLost(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 10})
	setHashMask(c, 0)
	together(8, func(i int) {
		for range 500 {
			_, err := c.Update(i%2, func(n int, _ bool) (int, bool) { runtime.Gosched(); return n + 1, true })
			assert.NoError(t, err)
		}
	})
	assert.Equal(t, map[int]int{0: 2000, 1: 2000}, maps.Collect(c.All()))
}

func TestS1OneSetIfAbsentWins(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: Unlimited, Size: func(int, int) int64 { runtime.Gosched(); return 0 }})
	var stored atomic.Int64
	together(8, func(i int) {
		for key := range 500 {
			actual, loaded, err := c.SetIfAbsent(key, i)
			if assert.NoError(t, err); !loaded {
				stored.Add(1)
			}
			assert.Equal(t, valueOf(c, key), actual)
		}
	})
	assert.EqualValues(t, 500, stored.Load())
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

func TestS2CapsHoldWhileManyWrite(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		for _, cfg := range []Config[int, []byte]{{MaxEntries: 1}, {MaxEntries: 300, Shards: 16}, {MaxBytes: 1 << 20, Shards: 4}} {
			cfg.Policy, cfg.TTL, cfg.NegativeTTL = policy, time.Hour, time.Hour
			c, limit, values := mustNew(t, cfg), settingsOf(&cfg).limit(), make([]byte, 700<<10)
			together(8, func(i int) {
				random := rand.New(rand.NewPCG(1, uint64(i)))
				for range scaled(3000) {
					key, size := random.IntN(2000), random.IntN(len(values))>>(random.IntN(8)*3)
					if key%16 == 0 {
						_, _ = c.GetOrLoad(t.Context(), key, func(context.Context, int) ([]byte, error) { return nil, ErrNotFound })
					} else if !assert.NoError(t, c.Set(key, values[:size:size])) {
						return
					}
					if s := c.Stats(); int64(s.Entries+s.Negatives) > limit.Entries || s.Bytes > limit.Bytes {
						t.Errorf("over the cap: %+v", s)
						return
					}
				}
			})
			require.NoError(t, c.checkInvariants())
		}
	})
}

func TestS2ACapOfNHoldsN(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		for _, n := range []int{1, 7, 10_000} {
			c := mustNew(t, Config[int, int]{MaxEntries: n, Policy: policy, TTL: time.Hour, Shards: 64})
			fill(t, c, 0, n, Options{})
			assert.Equal(t, Stats{Entries: n}, c.Stats())
			fill(t, c, n, n+1, Options{})
			assert.Equal(t, Stats{Entries: n, Evictions: 1}, c.Stats())
		}
	})
}

func TestS2HalfMaxBytesFits(t *testing.T) {
	for _, limit := range []int64{1 << 10, 4 << 20} {
		c := mustNew(t, Config[int, []byte]{MaxBytes: limit})
		require.NoError(t, c.SetWith(-1, nil, Options{Pinned: true}))
		for key := range int(limit / 50) {
			require.NoError(t, c.Set(key, nil))
		}
		require.NoError(t, c.Set(-2, make([]byte, limit/2)))
		assert.True(t, has(c, -2))
		assert.Greater(t, c.Stats().Bytes, limit*8/10, "it evicts only what it needs")
	}
}

func TestS2AHugeCapCostsNothing(t *testing.T) {
	before := liveHeap()
	c := mustNew(t, Config[int, int]{MaxEntries: math.MaxInt, MaxBytes: math.MaxInt64, Shards: 32})
	fill(t, c, 0, 10, Options{})
	assert.Less(t, liveHeap()-before, int64(512<<10))
	assert.Equal(t, 10, c.Len())
}

func TestS2CapsCanChange(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 5000})
	fill(t, c, 0, 100, Options{Pinned: true})
	fill(t, c, 100, 5000, Options{})
	require.ErrorIs(t, c.SetMaxEntries(99), ErrFull)
	assert.Equal(t, 5000, c.Len())
	require.NoError(t, c.SetMaxEntries(150))
	assert.Equal(t, 150, c.Len())
	require.NoError(t, c.SetMaxEntries(Unlimited))
	fill(t, c, 5000, 15_000, Options{})
	assert.Equal(t, 10_150, c.Len())
	assert.ErrorContains(t, c.SetMaxEntries(0), "MaxEntries")
	assert.ErrorContains(t, c.SetMaxBytes(1<<20), "MaxBytes")
}

func TestS3MaxBytesIsReal(t *testing.T) {
	if race.Enabled {
		t.Skip("the race detector changes how small objects are allocated")
	}
	type workload struct {
		policy    Policy
		limit     int64
		keys      int
		size      func(i int) int
		tags      func(i int) []string
		negatives bool
	}
	fixed := func(n int) func(int) int { return func(int) int { return n } }
	mixed := func(i int) int { return int(uint32(i) * 2654435761 >> 16 >> (i % 12)) }
	tags := func(i int) []string { return []string{"all", fmt.Sprint("product:", i/3)} }
	workloads := map[string]workload{
		"64 MiB, 3M keys":  {limit: 64 << 20, keys: 3_000_000, size: fixed(8)},
		"100 bytes":        {limit: 1 << 20, keys: 50_000, size: fixed(100)},
		"mixed":            {limit: 8 << 20, keys: 10_000, size: mixed},
		"tags":             {limit: 1 << 20, keys: 50_000, size: fixed(8), tags: tags},
		"negatives":        {limit: 1 << 20, keys: 30_000, size: fixed(8), negatives: true},
		"small then large": {limit: 4 << 20, keys: 100_000, size: func(i int) int { return 8 + i/99_000*20_000 }},
	}
	for policy := Adaptive; policy <= NoEviction; policy++ {
		workloads[policy.String()] = workload{policy: policy, limit: 1 << 20, keys: 50_000, size: fixed(8)}
	}
	for name, w := range workloads {
		t.Run(name, func(t *testing.T) {
			before := liveHeap()
			c := mustNew(t, Config[string, []byte]{MaxBytes: w.limit, Policy: w.policy, TTL: time.Hour, NegativeTTL: time.Hour})
			for i := range w.keys {
				key, opts := fmt.Sprint("product:", i), Options{}
				if w.tags != nil {
					opts.Tags = w.tags(i)
				}
				if w.negatives && i%2 == 0 {
					_, _ = c.GetOrLoad(t.Context(), key, func(context.Context, string) ([]byte, error) { return nil, ErrNotFound })
				} else if err := c.SetWith(key, make([]byte, w.size(i)), opts); err != nil && w.policy != NoEviction {
					t.Fatal(err)
				}
			}
			ratio := float64(liveHeap()-before) / float64(w.limit)
			t.Logf("keeps %.3f of its cap alive", ratio)
			assert.InDelta(t, 0.95, ratio, 0.10)
			require.NoError(t, c.Close())
			assert.Zero(t, c.Stats().Bytes)
		})
	}
}

func TestS3OverwritingDoesNotGrowTheHeap(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		c := mustNew(t, Config[int, int]{MaxBytes: 1 << 20, Policy: policy, TTL: time.Hour})
		fill(t, c, 0, 1000, Options{Tags: []string{"first"}})
		before := liveHeap()
		for round := range 30 {
			fill(t, c, 0, 1000, Options{Tags: []string{fmt.Sprint(round)}})
		}
		assert.Less(t, liveHeap()-before, int64(50<<10))
		assert.Equal(t, 1000, c.Len())
	})
}

func TestS4ATooLargeValueHarmsNoOther(t *testing.T) {
	c := mustNew(t, Config[int, []byte]{MaxBytes: 1 << 20})
	huge := make([]byte, 1<<20)
	for key := range 100 {
		require.NoError(t, c.SetWith(key, nil, Options{Pinned: key >= 50}))
	}
	require.ErrorIs(t, c.Set(0, huge), ErrTooLarge)
	assert.False(t, has(c, 0), "the outdated value goes")

	require.ErrorIs(t, c.Set(50, huge), ErrTooLarge)
	_, err := c.Update(50, func([]byte, bool) ([]byte, bool) { return huge, true })
	require.ErrorIs(t, err, ErrTooLarge)
	assert.True(t, has(c, 50), "unless it is protected")

	value, err := c.Refresh(t.Context(), 50, func(context.Context, int) ([]byte, error) { return huge, nil })
	require.NoError(t, err)
	assert.Len(t, value, len(huge))
	require.NoError(t, c.WriteThrough(t.Context(), 51, huge, func(context.Context, int, []byte) error { return nil }))
	assert.False(t, has(c, 50) || has(c, 51), "no one was told of these refusals")

	s := c.Stats()
	assert.Equal(t, []int{97, 0, 5}, []int{s.Entries, int(s.Evictions), int(s.Rejections)})
}

func TestS4FullIsDecidedBeforeEvicting(t *testing.T) {
	c := mustNew(t, Config[int, []byte]{MaxBytes: 1 << 20})
	require.NoError(t, c.SetWith(-1, make([]byte, 600<<10), Options{Pinned: true}))
	for key := range 100 {
		require.NoError(t, c.Set(key, make([]byte, 1000)))
	}
	require.ErrorIs(t, c.Set(-2, make([]byte, 500<<10)), ErrFull)
	assert.Equal(t, 101, c.Len())
}

func TestS4AnExpiredPinGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 2, Shards: 2})
		fill(t, c, 0, 2, Options{Pinned: true, TTL: time.Millisecond})
		require.ErrorIs(t, c.Set(2, 2), ErrFull)
		time.Sleep(time.Millisecond)
		fill(t, c, 2, 4, Options{})
	})
}

func TestS4BadKeysAndSizes(t *testing.T) {
	c := mustNew(t, Config[any, int]{MaxEntries: 10, Size: func(_ any, size int) int64 { return int64(size) }})
	nan, load := math.NaN(), func(context.Context, any) (int, error) { return 1, nil }
	_, _, setIfAbsent := c.SetIfAbsent(nan, 1)
	_, update := c.Update(nan, func(int, bool) (int, bool) { return 1, true })
	_, getOrLoad := c.GetOrLoad(t.Context(), nan, load)
	_, refresh := c.Refresh(t.Context(), nan, load)
	_, many := c.GetOrLoadMany(t.Context(), []any{nan}, func(context.Context, []any) (map[any]int, error) { return nil, nil })
	writeThrough := c.WriteThrough(t.Context(), nan, 1, func(context.Context, any, int) error { return errDown })
	for i, err := range []error{c.Set(nan, 1), setIfAbsent, update, getOrLoad, refresh, many, writeThrough, c.KeepWarm(t.Context(), nan, 1, load)} {
		assert.ErrorIs(t, err, ErrInvalidKey, i)
	}
	assert.Panics(t, func() { _ = c.Set([]int{1}, 1) })
	assert.ErrorContains(t, c.Set("k", -1), "Size returned -1")
	assert.Zero(t, c.Len())
	require.NoError(t, c.checkInvariants())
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
		assert.Equal(t, []int{0}, removed)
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

func TestS3ALoadedValueIsFreedWithItsEntry(t *testing.T) {
	for range 1000 { // among many live timers, the runtime is slow to drop a stopped one
		defer time.AfterFunc(time.Second, func() {}).Stop()
	}
	c := mustNew(t, Config[int, []byte]{MaxBytes: 2 << 20})
	before := liveHeap()
	for key := range 100 {
		_, err := c.GetOrLoad(t.Context(), key, func(context.Context, int) ([]byte, error) { return make([]byte, 256<<10), nil })
		require.NoError(t, err)
	}
	assert.Less(t, liveHeap()-before, int64(5<<19))
	runtime.KeepAlive(c)
}
