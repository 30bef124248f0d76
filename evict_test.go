package defter

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/race"
)

// visit reads each key in turn, stores those that miss, and returns the share that hit.
func visit(t *testing.T, c *Cache[int, int], from, to, rounds int) float64 {
	hits := 0
	for range rounds {
		for key := from; key < to; key++ {
			if _, ok := c.Get(key); ok {
				hits++
			} else {
				fill(t, c, key, key+1, Options{})
			}
		}
	}
	return float64(hits) / float64(rounds*(to-from))
}

func TestLFUEvictsTheLeastUsed(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 3, Policy: LFU})
	for key, uses := range []int{5, 2, 3} {
		visit(t, c, key, key+1, uses)
	}
	visit(t, c, 3, 4, 1)
	assert.Equal(t, []bool{true, false, true}, []bool{has(c, 0), has(c, 1), has(c, 2)})
}

func TestLFUOutlastsAScanButNotAChangeOfFashion(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 2000, Policy: LFU})
	visit(t, c, 0, 1000, 20)
	visit(t, c, 100_000, 120_000, 1)
	assert.Greater(t, visit(t, c, 0, 1000, 1), 0.99)

	visit(t, c, 0, 2000, 100)
	visit(t, c, 10_000, 11_500, 25)
	assert.Greater(t, visit(t, c, 10_000, 11_500, 1), 0.95)
}

func TestLRUOrderIsVisible(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, Policy: LRU})
		fill(t, c, 0, 1, Options{Pinned: true})
		fill(t, c, 1, 2, Options{TTL: 1})
		fill(t, c, 2, 5, Options{})
		c.Get(2)
		c.Peek(3)
		time.Sleep(time.Nanosecond)

		var order []int
		for key := range c.All() {
			order = append(order, key)
		}
		assert.Equal(t, []int{3, 4, 2, 0}, order)
		oldest, _ := c.Oldest()
		assert.Equal(t, Entry[int, int]{Key: 3, Value: 3}, oldest)
	})
}

func TestAnExpiredEntryGoesBeforeALiveOne(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		synctest.Test(t, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 100, Policy: policy, TTL: time.Hour})
			fill(t, c, 0, 90, Options{})
			fill(t, c, 90, 100, Options{TTL: 1})
			time.Sleep(time.Nanosecond)
			fill(t, c, 100, 110, Options{})
			assert.Equal(t, Stats{Entries: 100, Expirations: 10}, c.Stats())
		})
	})
}

func TestTheFewEvictableAreFoundAmongThePinned(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		const pinned = 20_000
		c := mustNew(t, Config[int, int]{MaxEntries: pinned + 2, Policy: policy, TTL: time.Hour})
		fill(t, c, 0, pinned, Options{Pinned: true})
		fill(t, c, pinned, pinned+500, Options{})
		assert.Equal(t, 1.0, visit(t, c, 0, pinned, 1))
		require.NoError(t, c.checkInvariants())
	})
}

func TestShardsKeepEqualShares(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 4000, Shards: 4, Policy: LRU})
	for key := 0; c.Len() < 4000; key++ {
		if c.engine.shardOf(keyOf(c, key).Hash) == c.engine.shards[0] {
			fill(t, c, key, key+1, Options{})
		}
	}
	fill(t, c, -8000, 0, Options{})
	for i := range c.engine.shards {
		assert.InDelta(t, 1000, c.engine.shards[i].values.Len(), 100)
	}
}

func TestLFUTakesInANewLoopThatFits(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 2000, Policy: LFU})
	visit(t, c, 0, 2000, 70)
	visit(t, c, 10_000, 11_500, 60)
	assert.Greater(t, visit(t, c, 10_000, 11_500, 1), 0.975)
}

// The workloads here are seeded, but a cache's hash is not, so each floor leaves room for chance.

// eachShape runs a subtest on an empty adaptive cache of one shard, and on one of many.
func eachShape(t *testing.T, test func(t *testing.T, c *Cache[int, int], capacity int, random *rand.Rand)) {
	race.Skip(t)
	for _, shape := range []struct{ capacity, shards int }{{1000, 1}, {4096, 16}} {
		t.Run(fmt.Sprintf("%d in %d", shape.capacity, shape.shards), func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: shape.capacity, Shards: shape.shards})
			test(t, c, shape.capacity, rand.New(rand.NewPCG(1, 2)))
		})
	}
}

// hitRatio asks for n keys, stores each one that misses as its own value, and returns the per cent
// that hit.
func hitRatio(t *testing.T, c *Cache[int, int], n int, keyAt func(i int) int) float64 {
	t.Helper()
	hits := 0
	for i := range n {
		key := keyAt(i)
		if _, ok := c.Get(key); ok {
			hits++
		} else if err := c.Set(key, key); err != nil {
			t.Fatal(err)
		}
	}
	ratio := 100 * float64(hits) / float64(n)
	t.Logf("%.1f%% of %d", ratio, n)
	return ratio
}

// zipfKeys draws from the first n keys, of which the lowest are the most popular.
func zipfKeys(random *rand.Rand, n int) func(int) int {
	zipf := rand.NewZipf(random, 1.01, 1, uint64(n-1))
	return func(int) int { return int(zipf.Uint64()) }
}

func TestAdaptiveKeepsAHotSetThroughAScan(t *testing.T) {
	for name, traffic := range map[string]int{"when new": 0, "after other traffic": 20} {
		t.Run(name, func(t *testing.T) {
			eachShape(t, func(t *testing.T, c *Cache[int, int], capacity int, random *rand.Rand) {
				hitRatio(t, c, traffic*capacity, zipfKeys(random, 30*capacity))
				hot := func(i int) int { return -1 - i%(capacity/2) }
				hitRatio(t, c, 5*capacity, hot)
				hitRatio(t, c, 10*capacity, func(i int) int { return 30*capacity + i })
				assert.GreaterOrEqual(t, hitRatio(t, c, capacity/2, hot), 98.0)
			})
		})
	}
}

func TestAdaptiveFollowsAShiftingWorkingSet(t *testing.T) {
	eachShape(t, func(t *testing.T, c *Cache[int, int], capacity int, random *rand.Rand) {
		size, period := capacity*9/10, 10*capacity
		hitRatio(t, c, period, func(int) int { return -1 - random.IntN(size) })
		got := hitRatio(t, c, 6*period, func(i int) int { return i/period*size + random.IntN(size) })
		assert.GreaterOrEqual(t, got, 89.0) // the first use of each key leaves 91 at best
	})
}

func TestAdaptiveKeepsKeysThatAreWrittenAndThenRead(t *testing.T) {
	eachShape(t, func(t *testing.T, c *Cache[int, int], capacity int, _ *rand.Rand) {
		const batch = 100
		hits, keys := 0, 50*capacity/batch*batch
		for first := 0; first < keys; first += batch {
			fill(t, c, first, first+batch, Options{})
			for key := first; key < first+batch; key++ {
				if _, ok := c.Get(key); ok {
					hits++
				}
			}
		}
		assert.GreaterOrEqual(t, 100*hits/keys, 97)
	})
}

func TestAdaptiveDoesNotTakeAPauseForAScan(t *testing.T) {
	eachShape(t, func(t *testing.T, c *Cache[int, int], capacity int, _ *rand.Rand) {
		block, phase := capacity/2, 10*capacity
		got := hitRatio(t, c, 6*phase, func(i int) int {
			if i/phase%2 == 0 {
				return -1 - i%(capacity*8/10)
			}
			return i/(2*block)*block + i%block // each block is read twice
		})
		assert.GreaterOrEqual(t, got, 69.0) // LRU has 71
	})
}

func TestAdaptiveKeepsHotKeysWhenAnUnlimitedCacheGetsACap(t *testing.T) {
	keys := scaled(100_000)
	for name, hot := range map[string]func(i int) int{
		"oldest": func(i int) int { return i % (keys / 100) },
		"newest": func(i int) int { return keys - 1 - i%(keys/100) },
	} {
		t.Run(name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: Unlimited})
			fill(t, c, 0, keys, Options{})
			hitRatio(t, c, keys/10, hot)
			require.NoError(t, c.SetMaxEntries(keys/5))
			assert.GreaterOrEqual(t, hitRatio(t, c, keys/100, hot), 98.0)
		})
	}
}

func TestAdaptiveHoldsPartOfALoopThatDoesNotFit(t *testing.T) {
	eachShape(t, func(t *testing.T, c *Cache[int, int], capacity int, _ *rand.Rand) {
		loop := func(i int) int { return i % (2 * capacity) }
		hitRatio(t, c, 2*capacity, loop)
		assert.GreaterOrEqual(t, hitRatio(t, c, 20*capacity, loop), 48.0) // 50 at best, and 0 under LRU
	})
}

func TestAdaptiveFindsThePopularKeys(t *testing.T) {
	eachShape(t, func(t *testing.T, c *Cache[int, int], capacity int, random *rand.Rand) {
		keys, requests, popular := zipfKeys(random, 100*capacity), 30*capacity, 0
		hitRatio(t, c, requests, keys)
		got := hitRatio(t, c, requests, func(i int) int {
			key := keys(i)
			if key < capacity {
				popular++
			}
			return key
		})
		best := 100 * float64(popular) / float64(requests)
		assert.GreaterOrEqual(t, got, best-4) // LRU is 9 behind
	})
}

func TestAdaptiveNearsLRUWhereOnlyRecencyMatters(t *testing.T) {
	eachShape(t, func(t *testing.T, c *Cache[int, int], capacity int, random *rand.Rand) {
		// As in a feed: a new key every fourth request, and interest that fades with age.
		feed := make([]int, 40*capacity)
		for i := range feed {
			feed[i] = i/4 - int(random.ExpFloat64()*float64(capacity)/2)
		}
		keyAt := func(i int) int { return feed[i] }
		lru := mustNew(t, Config[int, int]{MaxEntries: capacity, Policy: LRU, Shards: 1})
		assert.GreaterOrEqual(t, hitRatio(t, c, len(feed), keyAt), hitRatio(t, lru, len(feed), keyAt)-1.5)
	})
}

func TestAdaptiveFavoursSmallEntriesUnderMaxBytes(t *testing.T) {
	const keys, small, large = 1000, 1 << 10, 16 << 10
	c := mustNew(t, Config[int, int]{
		MaxBytes: 2 << 20,
		Size:     func(key, _ int) int64 { return [...]int64{small, large}[key%2] },
	})
	random := rand.New(rand.NewPCG(1, 2))
	uniform := func(int) int { return random.IntN(keys) }
	hitRatio(t, c, 10*keys, uniform)
	assert.GreaterOrEqual(t, hitRatio(t, c, 10*keys, uniform), 45.0) // 59 at best, and 24 if blind to size
}

func TestAdaptiveHearsOfMissesBesideWriters(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 500})
	var wrong atomic.Int64
	together(4, func(worker int) {
		for i := range scaled(50_000) {
			key := 4*i + worker
			assert.NoError(t, c.Set(key, key))
			if value, ok := c.Get(key - 800); ok && value != key-800 {
				wrong.Add(1)
			}
		}
	})
	assert.Zero(t, wrong.Load())
}

func TestAWorkingSetOfLargerValuesTakesOver(t *testing.T) {
	race.Skip(t)
	const maxBytes = 8 << 20
	c := mustNew(t, Config[int, int]{MaxBytes: maxBytes, Size: func(_, size int) int64 { return int64(size) }})
	random := rand.New(rand.NewPCG(1, 2))
	for phase, size := range []int{100, 5000, 600} {
		keys, hits := maxBytes/(size+70)*7/10, 0
		for range 10 * keys {
			key := phase<<24 + random.IntN(keys)
			if _, ok := c.Get(key); ok {
				hits++
			} else {
				require.NoError(t, c.Set(key, size))
			}
		}
		assert.Greater(t, 10*hits/keys, 78, "values of %d bytes; LRU has 90", size)
	}
}

// storedCost returns that of a key that is present.
func storedCost(t *testing.T, c *Cache[int, int], key int) time.Duration {
	t.Helper()
	require.True(t, has(c, key))
	return attrsIn(c, key).cost
}

// oneInTwentyIsDear is what a miss on the key costs.
func oneInTwentyIsDear(key int) time.Duration {
	if key%20 == 7 {
		return 100 * time.Millisecond
	}
	return time.Millisecond
}

// zipfMisses stores each key that misses with the cost that named gives it. It returns the number of
// misses, and what they cost by oneInTwentyIsDear.
func zipfMisses(t *testing.T, cfg Config[int, int], named func(key int) time.Duration) (n int, cost time.Duration) {
	race.Skip(t)
	c, keys := mustNew(t, cfg), zipfKeys(rand.New(rand.NewPCG(1, 2)), 20_000)
	for i := range 150_000 {
		key := keys(i)
		if _, ok := c.Get(key); !ok {
			n, cost = n+1, cost+oneInTwentyIsDear(key)
			fill(t, c, key, key+1, Options{Cost: named(key)})
		}
	}
	return n, cost
}

func noCost(int) time.Duration { return 0 }

func TestCostsMakeMissesCheaper(t *testing.T) {
	size := func(key, _ int) int64 { return 500 + int64(key%7)*150 }
	for name, cfg := range map[string]Config[int, int]{
		"one shard":   {MaxEntries: 1000},
		"many shards": {MaxEntries: 1024, Shards: 8},
		"MaxBytes":    {MaxBytes: 1 << 20, Size: size},
		"both caps":   {MaxEntries: 1000, MaxBytes: 1 << 30, Size: size},
	} {
		t.Run(name, func(t *testing.T) {
			_, without := zipfMisses(t, cfg, noCost)
			_, with := zipfMisses(t, cfg, oneInTwentyIsDear)
			assert.Less(t, float64(with)/float64(without), 0.65)
		})
	}
}

func TestEqualCostsChangeNothing(t *testing.T) {
	cfg := Config[int, int]{MaxEntries: 1000}
	want, _ := zipfMisses(t, cfg, noCost)
	for name, named := range map[string]func(int) time.Duration{
		"all named":  func(int) time.Duration { return time.Hour },
		"half named": func(key int) time.Duration { return time.Duration(key%2) * time.Hour },
	} {
		got, _ := zipfMisses(t, cfg, named)
		assert.InEpsilon(t, want, got, 0.02, name)
	}
}

func TestADearEntryOutlastsACheapOneButStillLeaves(t *testing.T) {
	eachShape(t, func(t *testing.T, c *Cache[int, int], capacity int, random *rand.Rand) {
		const each = 50
		fill(t, c, -2*each, -each, Options{Cost: time.Hour})
		fill(t, c, -each, 0, Options{Cost: time.Millisecond})
		traffic := func(turnovers int) {
			for range 2 * turnovers * capacity { // half of them miss
				key := random.IntN(2 * capacity)
				if _, ok := c.Get(key); !ok {
					fill(t, c, key, key+1, Options{Cost: time.Millisecond})
				}
			}
		}
		left := func(first int) (n int) {
			for key := first; key < first+each; key++ {
				if has(c, key) {
					n++
				}
			}
			return n
		}

		traffic(8)
		assert.Greater(t, left(-2*each), left(-each)+each/2)
		traffic(64)
		assert.Zero(t, left(-2*each))
	})
}

func TestAnEntryKeepsItsCost(t *testing.T) {
	cfg := Config[int, int]{MaxEntries: 10}
	c := mustNew(t, cfg)
	fill(t, c, 1, 2, Options{Cost: time.Second})

	_, err := c.Update(1, func(old int, _ bool) (int, bool) { return old + 1, true })
	require.NoError(t, err)
	assert.Equal(t, time.Second, storedCost(t, c, 1), "Update")
	c.Touch(1, time.Hour)
	assert.Equal(t, time.Second, storedCost(t, c, 1), "Touch")
	_, err = c.Refresh(t.Context(), 1, new(database).load)
	require.NoError(t, err)
	assert.Equal(t, time.Second, storedCost(t, c, 1), "a plain reload")

	var saved bytes.Buffer
	require.NoError(t, c.Save(&saved))
	restored := mustNew(t, cfg)
	require.NoError(t, restored.Restore(&saved))
	assert.Equal(t, time.Second, storedCost(t, restored, 1), "a snapshot")

	require.NoError(t, c.Set(1, 1))
	assert.Zero(t, storedCost(t, c, 1), "Set replaces the options")
	fill(t, c, 1, 2, Options{Cost: -time.Second})
	assert.Zero(t, storedCost(t, c, 1), "a negative cost is none")
}

func TestLearnCosts(t *testing.T) {
	learning := Config[int, int]{MaxEntries: 10, LearnCosts: true}
	slow := &database{delay: time.Second}

	for name, test := range map[string]struct {
		cfg   Config[int, int]
		named time.Duration
		want  time.Duration
	}{
		"a load's time is its cost": {learning, 0, time.Second},
		"so is an inline load's":    {Config[int, int]{MaxEntries: 10, LearnCosts: true, InlineLoads: true}, 0, time.Second},
		"the loader's word wins":    {learning, time.Minute, time.Minute},
		"it is off by default":      {Config[int, int]{MaxEntries: 10}, 0, 0},
	} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, test.cfg)
			_, err := c.GetOrLoadWith(t.Context(), 1, giving(slow.load, Options{Cost: test.named}))
			require.NoError(t, err)
			assert.Equal(t, test.want, storedCost(t, c, 1))
		})
	}

	inBubble(t, "a reload is timed anew", func(t *testing.T) {
		c := mustNew(t, learning)
		_, err := c.GetOrLoad(t.Context(), 1, (&database{delay: 3 * time.Second}).load)
		require.NoError(t, err)
		_, err = c.Refresh(t.Context(), 1, slow.load)
		require.NoError(t, err)
		assert.Equal(t, time.Second, storedCost(t, c, 1))
	})

	inBubble(t, "the keys of a bulk load share its time", func(t *testing.T) {
		c := mustNew(t, learning)
		fill(t, c, 0, 1, Options{}) // a hit has no share
		_, err := c.GetOrLoadMany(t.Context(), []int{0, 1, 2, 3, 4}, func(context.Context, []int) (map[int]int, error) {
			time.Sleep(time.Second)
			return map[int]int{1: 1, 2: 2, 3: 3, 4: 4}, nil
		})
		require.NoError(t, err)
		for key := 1; key <= 4; key++ {
			assert.Equal(t, time.Second/4, storedCost(t, c, key))
		}
	})
}
