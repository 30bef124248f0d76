package defter

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The tests of promise S8: Update and DeleteIf are atomic.

func equalTo(want int) func(int) bool { return func(value int) bool { return value == want } }

func TestS8DeleteIfRemovesOnlyALiveMatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const live, stale, negative, absent = 1, 2, 3, 4
		var causes []Cause
		c := mustNew(t, Config[int, int]{
			MaxEntries: 100, StaleIfError: time.Hour, NegativeTTL: time.Hour,
			OnRemove: func(_, _ int, cause Cause) { causes = append(causes, cause) },
		})
		fill(t, c, live, live+1, Options{Pinned: true})
		fill(t, c, stale, stale+1, Options{ExpiresAt: time.Now()})
		_, _ = c.GetOrLoad(t.Context(), negative, (&database{err: ErrNotFound}).load)
		before := c.Stats()

		for key := live; key <= absent; key++ {
			value, deleted := c.DeleteIf(key, func(value int) bool {
				assert.Equal(t, live, value, "only a live value is matched")
				return false
			})
			assert.False(t, deleted)
			assert.Zero(t, value)
		}
		assert.Equal(t, before, c.Stats())

		value, deleted := c.DeleteIf(live, equalTo(live))
		assert.True(t, deleted)
		assert.Equal(t, live, value)
		assert.False(t, has(c, live))
		assert.Equal(t, []Cause{Deleted}, causes)
		require.NoError(t, c.checkInvariants())
	})
}

func TestS8DeleteIfSparesAValueWrittenWhileItMatched(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 10})
	require.NoError(t, c.Set(0, 1))
	var matched []int
	_, deleted := c.DeleteIf(0, func(value int) bool {
		matched = append(matched, value)
		require.NoError(t, c.Set(0, 2))
		return value == 1
	})
	assert.False(t, deleted)
	assert.Equal(t, []int{1, 2}, matched)
	assert.Equal(t, 2, valueOf(c, 0))
}

func TestS8DeleteIfDoesNotReturnAValueThatLeftWhileItMatched(t *testing.T) {
	for name, leave := range map[string]func(c *Cache[int, int]){
		"deleted": func(c *Cache[int, int]) { c.Delete(0) },
		"cleared": (*Cache[int, int]).Clear,
		"expired": func(*Cache[int, int]) { time.Sleep(time.Second) },
		"evicted": func(c *Cache[int, int]) { _ = c.Set(1, 1) },
	} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 1, TTL: time.Second, StaleIfError: time.Hour})
			fill(t, c, 0, 1, Options{})
			_, deleted := c.DeleteIf(0, func(int) bool { leave(c); return true })
			assert.False(t, deleted)
		})
	}
}

func TestS8WhatUpdateAddsIsTakenExactlyOnce(t *testing.T) {
	const workers = 8
	c, rounds := mustNew(t, Config[int, int]{MaxEntries: 10}), scaled(2000)
	var taken atomic.Int64
	together(workers, func(int) {
		for range rounds {
			_, err := c.Update(0, func(n int, _ bool) (int, bool) { runtime.Gosched(); return n + 1, true })
			assert.NoError(t, err)
			n, _ := c.DeleteIf(0, func(n int) bool { runtime.Gosched(); return n >= 3 })
			taken.Add(int64(n))
		}
	})
	assert.Positive(t, taken.Load())
	assert.Equal(t, workers*rounds, int(taken.Load())+valueOf(c, 0))
	require.NoError(t, c.checkInvariants())
}

func TestS8FiftyCallersReplaceABadTokenWithOneLoad(t *testing.T) {
	const bad, good = 1, 2
	bothModes(t, func(t *testing.T) {
		eachWay(t, func(t *testing.T, get way) {
			c, db := mustNew(t, Config[int, int]{MaxEntries: 10}), &database{row: good, delay: 20 * time.Millisecond}
			require.NoError(t, c.Set(0, bad))
			together(50, func(i int) {
				time.Sleep(time.Duration(i) * time.Millisecond)
				c.DeleteIf(0, equalTo(bad))
				value, err := get(c, t.Context(), 0, db.load)
				assert.Equal(t, reply{value: good}, reply{value, err})
			})
			assert.EqualValues(t, 1, db.queries.Load())
		})
	})
}

func TestS8OnlyAMatchSupersedesALoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 10}), &database{row: 7, delay: time.Second}
		for key, matches := range []bool{false, true} {
			fill(t, c, key, key+1, Options{})
			refresh := ask(func() (int, error) { return c.Refresh(t.Context(), key, db.load) })
			c.DeleteIf(key, func(int) bool { return matches })
			assert.Equal(t, reply{value: 7}, <-refresh)
		}
		assert.Equal(t, 7, valueOf(c, 0))
		assert.False(t, has(c, 1))
	})
}

func TestS8APanicInMatchChangesNothing(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 10})
	fill(t, c, 0, 1, Options{})
	assert.PanicsWithValue(t, "boom", func() { c.DeleteIf(0, func(int) bool { panic("boom") }) })
	assert.True(t, has(c, 0))
	require.NoError(t, c.checkInvariants())
}
