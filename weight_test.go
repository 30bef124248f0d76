package defter

import (
	"bytes"
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestS2MaxWeightCapsTheSumOfWeights(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		var evicted, added uint64
		c := mustNew(t, Config[int, int]{MaxWeight: 1000, Policy: policy, Shards: 4, TTL: Forever - 1<<62, OnRemove: func(_, weight int, cause Cause) {
			if cause == Evicted {
				evicted += uint64(weight)
			}
		}})
		random := rand.New(rand.NewPCG(1, 2))
		for range 5000 {
			weight := 1 + random.IntN(30)
			require.NoError(t, c.SetWith(random.IntN(300), weight, Options{Weight: int64(weight), Tags: []string{"a"}}))
			added += uint64(weight)
			require.LessOrEqual(t, c.Stats().Weight, int64(1000))
		}
		require.NoError(t, c.SetMaxWeight(500))
		var held int64
		for _, weight := range c.All() {
			held += int64(weight)
		}
		stats := c.Stats()
		assert.InDelta(t, 485, held, 15)
		assert.Equal(t, [...]any{held, int64(0), added, evicted}, [...]any{stats.Weight, stats.Bytes, stats.WeightAdded, stats.WeightEvicted})
		assert.EqualValues(t, 500, c.Config().MaxWeight)
		require.NoError(t, c.checkInvariants())
	})
}

func TestS4ARefusedWeightHarmsNoOtherKey(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxWeight: 10})
	require.NoError(t, c.SetWith(0, 0, Options{Weight: 10}), "nothing is added for bookkeeping")
	require.NoError(t, c.SetWith(0, 0, Options{Weight: 6, Pinned: true}))
	fill(t, c, 1, 5, Options{})
	require.ErrorIs(t, c.SetWith(9, 0, Options{Weight: 11}), ErrTooLarge)
	require.ErrorIs(t, c.SetWith(9, 0, Options{Weight: 5}), ErrFull)
	require.ErrorContains(t, c.SetWith(9, 0, Options{Weight: -1}), "Weight is -1")
	require.ErrorIs(t, c.SetMaxWeight(5), ErrFull)
	require.ErrorContains(t, c.SetMaxBytes(5), "made with MaxBytes")
	assert.Equal(t, 5, c.Len())

	_, err := New(Config[int, int]{MaxWeight: 1, MaxBytes: 1})
	require.ErrorContains(t, err, "MaxWeight")
}

func TestAWeightStaysOnlyWhereTheCacheCannotWeigh(t *testing.T) {
	size := func(_, value int) int64 { return int64(value) }
	for want, cfg := range map[int64]Config[int, int]{500: {MaxWeight: 1000}, 7: {MaxWeight: 1000, Size: size}} {
		for name, replace := range map[string]func(c *Cache[int, int]) (int, error){
			"Update": func(c *Cache[int, int]) (int, error) {
				return c.Update(1, func(int, bool) (int, bool) { return 7, true })
			},
			"Refresh": func(c *Cache[int, int]) (int, error) {
				return c.Refresh(t.Context(), 1, func(context.Context, int) (int, error) { return 7, nil })
			},
		} {
			c := mustNew(t, cfg)
			require.NoError(t, c.SetWith(1, 3, Options{Weight: 500}))
			var saved bytes.Buffer
			require.NoError(t, c.Save(&saved))
			c = mustNew(t, cfg)
			require.NoError(t, c.Restore(&saved))
			c.Touch(1, Forever)
			assert.EqualValues(t, 500, c.Stats().Weight)
			_, err := replace(c)
			require.NoError(t, err)
			assert.Equal(t, want, c.Stats().Weight, name)
		}
	}
}

func TestUnderMaxBytesAWeightStandsForWeighing(t *testing.T) {
	c := mustNew(t, Config[int, any]{MaxBytes: 1 << 20})
	require.ErrorIs(t, c.Set(1, make(chan int)), ErrCannotWeigh)
	require.NoError(t, c.SetWith(1, make(chan int), Options{Weight: 100_000}))
	assert.InDelta(t, 100_100, c.Stats().Bytes, 100)
}

func TestTheForecastIsRightForWeightsOfOne(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxWeight: 500, Forecast: true})
	random := rand.New(rand.NewPCG(1, 2))
	for range scaled(400_000) {
		key := random.IntN(2000)
		if _, ok := c.Get(key); !ok {
			require.NoError(t, c.Set(key, key))
		}
	}
	estimates := c.Forecast()
	require.NotEmpty(t, estimates)
	for _, e := range estimates {
		assert.InDelta(t, e.Scale/4, e.HitRatio, 0.1, "at %v times the cap", e.Scale)
	}
}

func TestTheForecastAndThePolicyFollowWeights(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxWeight: 20_000, Forecast: true})
	random := rand.New(rand.NewPCG(1, 2))
	weightOf := func(key int) int64 { return int64(1 + key%2*39) }
	for range scaled(400_000) {
		key := random.IntN(2000)
		if _, ok := c.Get(key); !ok {
			require.NoError(t, c.SetWith(key, key, Options{Weight: weightOf(key)}))
		}
	}
	light := 0
	for key := range c.All() {
		light += 1 - key%2
	}
	assert.Greater(t, light, 750, "of 1,000; by chance it would be half")
	estimates := c.Forecast()
	require.NotEmpty(t, estimates)
	assert.Less(t, estimates[0].HitRatio, 0.65)
	assert.Greater(t, estimates[len(estimates)-1].HitRatio, 0.9)
}

func TestL5AbsentKeysAreBoundedWhileNoValueShowsTheUnits(t *testing.T) {
	c, db := mustNew(t, Config[int, int]{MaxWeight: 1 << 30, NegativeTTL: time.Hour, InlineLoads: true}), &database{err: ErrNotFound}
	for key := range scaled(70_000) {
		_, _ = c.GetOrLoad(t.Context(), key, db.load)
	}
	assert.Equal(t, min(1<<16, scaled(70_000)), c.Stats().Negatives)
}
