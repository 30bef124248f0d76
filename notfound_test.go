package defter

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The tests of promise L8: an error that Config.NotFound recognizes is "not found".

func newWithNotFound(t *testing.T, cfg Config[int, int]) *Cache[int, int] {
	cfg.MaxEntries, cfg.NegativeTTL, cfg.NotFound = 100, time.Minute, isNoRows
	return mustNew(t, cfg)
}

func noRows(_ context.Context, key int) (int, error) {
	return 0, fmt.Errorf("row %d: %w", key, errNoRows)
}

func assertBothErrors(t *testing.T, err error) {
	t.Helper()
	assert.ErrorIs(t, err, ErrNotFound)
	assert.ErrorIs(t, err, errNoRows)
	assert.EqualError(t, err, "row 0: no rows in result set")
}

func TestL8NotFoundRemovesTheValueAndIsRemembered(t *testing.T) {
	check := func(t *testing.T, load func(c *Cache[int, int])) {
		c := newWithNotFound(t, Config[int, int]{StaleIfError: time.Hour, ErrorBackoff: time.Hour})
		fill(t, c, 0, 1, Options{ExpiresAt: time.Now()})
		load(c)
		db := &database{row: 7}
		time.Sleep(time.Minute - 1)
		_, err := c.GetOrLoad(t.Context(), 0, db.load)
		assertBothErrors(t, err)
		s := c.Stats()
		s.Misses = 0 // Refresh and KeepWarm count none
		assert.Equal(t, Stats{NegativeHits: 1, Loads: 1, Expirations: 1, Negatives: 1}, s)

		time.Sleep(time.Nanosecond)
		value, err := c.GetOrLoad(t.Context(), 0, db.load)
		assert.Equal(t, reply{value: 7}, reply{value, err})
	}
	bothModes(t, func(t *testing.T) {
		eachLoad(t, func(t *testing.T, get way) {
			check(t, func(c *Cache[int, int]) {
				_, err := get(c, t.Context(), 0, noRows)
				assert.ErrorIs(t, err, ErrNotFound)
			})
		})
		for name, load := range map[string]func(t *testing.T, c *Cache[int, int]){
			"a quick loader": func(t *testing.T, c *Cache[int, int]) {
				_, err := c.GetOrLoadVia(t.Context(), 0, giving(noRows, Options{}), giving(new(database).load, Options{}))
				assertBothErrors(t, err)
			},
			"one key of a batch": func(t *testing.T, c *Cache[int, int]) {
				entries, err := c.GetOrLoadManyWith(t.Context(), []int{0}, func(ctx context.Context, _ []int) (map[int]Loaded[int], error) {
					_, err := noRows(ctx, 0)
					return map[int]Loaded[int]{0: {Err: err}}, nil
				})
				assert.NoError(t, err)
				assert.Empty(t, entries)
			},
			"Warm": func(t *testing.T, c *Cache[int, int]) {
				assert.NoError(t, c.Warm(t.Context(), slices.Values([]int{0}), bulkOf(noRows), WarmConfig{}))
			},
			"KeepWarm": func(t *testing.T, c *Cache[int, int]) {
				go func() { _ = c.KeepWarm(withTimeout(t, time.Second), 0, time.Hour, noRows) }()
			},
		} {
			inBubble(t, name, func(t *testing.T) { check(t, func(c *Cache[int, int]) { load(t, c) }) })
		}
	})
}

func TestL8EveryCallerCanMatchBothErrors(t *testing.T) {
	bothModes(t, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c := newWithNotFound(t, Config[int, int]{})
			together(3, func(int) {
				_, err := c.GetOrLoad(t.Context(), 0, func(ctx context.Context, key int) (int, error) {
					time.Sleep(time.Second)
					return noRows(ctx, key)
				})
				assertBothErrors(t, err)
			})
			assert.EqualValues(t, 2, c.Stats().Coalesced)
		})
	})
}

func TestL8ABackgroundReloadFindsTheRowGone(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := newWithNotFound(t, Config[int, int]{StaleWhileRevalidate: time.Hour})
		fill(t, c, 0, 1, Options{ExpiresAt: time.Now()})
		_, err := get(c, t.Context(), 0, noRows)
		require.NoError(t, err)
		synctest.Wait()
		_, err = c.GetOrLoad(t.Context(), 0, new(database).load)
		assertBothErrors(t, err)
	})
}

func TestL8OtherErrorsAreStillFailures(t *testing.T) {
	for name, tc := range map[string]struct {
		notFound func(error) bool
		load     Loader[int, int]
	}{
		"without the option":  {nil, noRows},
		"another error":       {isNoRows, (&database{err: errDown}).load},
		"a panic with it":     {isNoRows, func(context.Context, int) (int, error) { panic(errNoRows) }},
		"a panic in NotFound": {func(error) bool { panic("boom") }, noRows},
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, get way) {
				c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour, StaleIfError: time.Hour, NotFound: tc.notFound})
				fill(t, c, 7, 8, Options{ExpiresAt: time.Now()})
				value, err := get(c, t.Context(), 7, tc.load)
				assert.Equal(t, reply{value: 7}, reply{value, err})
				assert.Equal(t, Stats{StaleHits: 1, Loads: 1, LoadErrors: 1, Entries: 1}, c.Stats())
			})
		})
	}
}

func TestL8NotFoundIsAskedOnlyOfUnknownErrorsAndUnderNoLock(t *testing.T) {
	var c *Cache[int, int]
	var asked []error
	c = mustNew(t, Config[int, int]{MaxEntries: 10, NotFound: func(err error) bool {
		asked = append(asked, err)
		c.Clear()
		return false
	}})
	for key, err := range []error{nil, ErrNotFound, errDown} {
		_, got := c.GetOrLoad(t.Context(), key, (&database{err: err}).load)
		assert.Equal(t, err, got)
	}
	assert.Equal(t, []error{errDown}, asked)
}

func TestL8NotFoundForSeveralKeysIsOfNone(t *testing.T) {
	for _, notFound := range []error{ErrNotFound, errNoRows} {
		c := newWithNotFound(t, Config[int, int]{})
		load := func(context.Context, []int) (map[int]int, error) { return map[int]int{1: 1}, notFound }
		values, err := c.GetOrLoadMany(t.Context(), []int{1, 2, 3}, load)
		assert.Equal(t, map[int]int{1: 1}, values)
		assert.ErrorContains(t, err, notFound.Error())
		assert.NotErrorIs(t, err, notFound, "or a loader that passed it on would have its own key taken for absent")
		assert.Zero(t, c.Stats().Negatives)

		_, err = c.GetOrLoadMany(t.Context(), []int{1, 2}, load)
		assert.NoError(t, err)
		assert.Equal(t, 1, c.Stats().Negatives, "of one key, it is an answer")
	}
}
