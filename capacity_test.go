package defter

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/race"
)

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

// raceFor calls each function over and over on a goroutine of its own, until the time is up or one
// returns an error. It takes the real clock, since the faults that it looks for need a thread to be
// stopped in the middle of a call.
func raceFor(t *testing.T, d time.Duration, racers ...func(round int) error) {
	end := time.Now().Add(d)
	var failed atomic.Bool
	together(len(racers), func(i int) {
		for round := 0; !failed.Load() && time.Now().Before(end); round++ {
			if err := racers[i](round); err != nil && !failed.Swap(true) {
				t.Errorf("in round %d: %v", round, err)
			}
		}
	})
}

func TestS2TheLastPlaceIsFreeWhileOthersOverwrite(t *testing.T) {
	const places = 4096
	oversubscribe(t)
	for name, tc := range map[string]struct {
		policy Policy
		opts   Options
	}{
		"NoEviction":  {NoEviction, Options{TTL: time.Hour, Sliding: true}},
		"tagged":      {NoEviction, Options{Tags: []string{"t"}}},
		"pinned":      {Adaptive, Options{Pinned: true}},
		"VolatileLRU": {VolatileLRU, Options{}},
	} {
		t.Run(name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: places, Policy: tc.policy, Shards: 8})
			fill(t, c, 0, places-1, tc.opts)
			overwrite := func(round int) error { return c.SetWith(round%(places-1), round, tc.opts) }
			update := func(round int) error {
				_, err := c.Update(round%(places-1), func(old int, _ bool) (int, bool) { return old + 1, true })
				return err
			}
			raceFor(t, 150*time.Millisecond, overwrite, update, func(round int) error {
				defer c.Delete(places + round)
				return c.SetWith(places+round, round, tc.opts)
			})
			require.NoError(t, c.checkInvariants())
		})
	}
}

// weightIsValue is a Size by which each value is its own weight.
func weightIsValue(_, value int) int64 { return int64(value) }

func TestS2ALargeValueFitsWhileOthersWrite(t *testing.T) {
	const maxBytes = 2 << 20
	oversubscribe(t)
	eachPolicy(t, func(t *testing.T, policy Policy) {
		c := mustNew(t, Config[int, int]{MaxBytes: maxBytes, Size: weightIsValue, Policy: policy, Shards: 4, TTL: time.Hour})
		small := func(int) error { return c.Set(rand.IntN(1<<30), 0) }
		// A large value has to evict a cache of small ones, whose tables then shrink, beside the others.
		large := func(round int) error {
			if c.Stats().Entries < maxBytes/400 {
				runtime.Gosched()
				return nil
			}
			return c.Set(-1-round%8, maxBytes*(97-round%8)/100)
		}
		raceFor(t, 600*time.Millisecond, slices.Repeat([]func(int) error{small, small, small, large}, 8)...)
		require.NoError(t, c.checkInvariants())
	})
}

func manyTags(prefix string) (tags []string) {
	for i := range 100 {
		tags = append(tags, prefix+strconv.Itoa(i))
	}
	return tags
}

// Whatever the cache's overhead is, some of these sizes fall on either side of what it can hold.
func TestS4ARefusalNearTheCapEvictsNothing(t *testing.T) {
	const maxBytes, others = 1 << 20, 2000
	for name, tc := range map[string]struct{ others, old, next Options }{
		"over an entry with tags": {old: Options{Tags: manyTags("a")}},
		"over a pin with tags":    {old: Options{Tags: manyTags("a"), Pinned: true}},
		"with the same tags":      {old: Options{Tags: manyTags("a")}, next: Options{Tags: manyTags("a")}},
		"with other tags":         {old: Options{Tags: manyTags("a")}, next: Options{Tags: manyTags("b")}},
		"with the others' tag":    {others: Options{Tags: []string{"a"}}, next: Options{Tags: []string{"a"}}},
		"with no tags":            {},
	} {
		for _, shards := range []int{1, 4} {
			t.Run(fmt.Sprint(name, "/shards=", shards), func(t *testing.T) {
				c := mustNew(t, Config[int, int]{MaxBytes: maxBytes, Size: weightIsValue, Shards: shards})
				for key := range others {
					require.NoError(t, c.SetWith(key, 0, tc.others))
				}
				// Each refusal leaves the others as they were, for a smaller size to try.
				for size := maxBytes; ; size -= 16 + (maxBytes-size)/16 {
					require.Greater(t, size, maxBytes*9/10, "nothing fits")
					require.NoError(t, c.SetWith(-1, 0, tc.old))
					err := c.SetWith(-1, size, tc.next)
					if err == nil {
						break
					}
					require.True(t, errors.Is(err, ErrTooLarge) || errors.Is(err, ErrFull), err)
					require.Zero(t, c.Stats().Evictions, "evicted for %d bytes under the cap, and then: %v", maxBytes-size, err)
				}
				require.NoError(t, c.checkInvariants())
			})
		}
	}
}

// The estimates are tested in internal/forecast.
func TestS4TheForecastsRoomIsNotForEntries(t *testing.T) {
	const limit = 1 << 20
	c := mustNew(t, Config[int, int]{MaxBytes: limit, Forecast: true, Size: func(_, value int) int64 { return int64(value) }})
	charge := c.Stats().Bytes
	require.Positive(t, charge)

	require.NoError(t, c.Set(1, 1))
	assert.ErrorIs(t, c.Set(2, limit-int(charge)), ErrTooLarge)
	assert.ErrorIs(t, c.SetMaxBytes(charge-1), ErrFull)
	assert.True(t, has(c, 1))
	assert.NoError(t, c.Set(2, limit-int(charge)-1000))
	assert.NoError(t, c.checkInvariants())

	c.Clear()
	assert.Equal(t, charge, c.Stats().Bytes)
}
