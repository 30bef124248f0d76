package defter

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
		if c.engine.shardOf(keyOf(c, key).Hash) == &c.engine.shards[0] {
			fill(t, c, key, key+1, Options{})
		}
	}
	fill(t, c, -8000, 0, Options{})
	for i := range c.engine.shards {
		assert.InDelta(t, 1000, c.engine.shards[i].values.Len(), 100)
	}
}
