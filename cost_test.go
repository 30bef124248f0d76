package defter

import (
	"bytes"
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/race"
)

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
