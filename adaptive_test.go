package defter

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/race"
)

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
