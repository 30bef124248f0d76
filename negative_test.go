package defter

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestL5AbsentKeysCannotFlushRealOnes(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		c := mustNew(t, Config[int, int]{MaxEntries: 2000, Policy: policy, TTL: time.Hour, NegativeTTL: time.Hour, ErrorBackoff: time.Hour})
		fill(t, c, -1000, 0, Options{})
		flood := scaled(50_000)
		if policy == Adaptive {
			flood = scaled(1_000_000)
		}
		together(4, func(worker int) {
			failure := []error{nil, errDown}[worker%2]
			keys := make([]int, 100)
			for first := worker * len(keys); first < flood; first += 4 * len(keys) {
				for i := range keys {
					keys[i] = first + i
				}
				_, _ = c.GetOrLoadMany(t.Context(), keys, func(context.Context, []int) (map[int]int, error) { return nil, failure })
				assert.LessOrEqual(t, c.Stats().Negatives, 1000)
			}
		})
		assert.Equal(t, 1000, c.Len())
		assert.InDelta(t, 1000, c.Stats().Negatives, 4, "they use the free room")
		require.NoError(t, c.checkInvariants())
	})
}

func TestL5AbsentKeysUseFreeRoomAndGoFirst(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 10_000, NegativeTTL: time.Hour, InlineLoads: true})
	load := func(_ context.Context, key int) (int, error) {
		if key%2 != 0 {
			return 0, ErrNotFound
		}
		return key, nil
	}
	for n := range 3 * 8000 {
		_, _ = c.GetOrLoad(t.Context(), n%8000, load)
	}
	assert.EqualValues(t, 8000, c.Stats().Loads)

	for n := range 5000 {
		_, _ = c.GetOrLoad(t.Context(), -1-2*n, load)
	}
	fill(t, c, 10_000, 15_000, Options{})
	stats := c.Stats()
	assert.Equal(t, [...]any{9000, 1000, uint64(0), uint64(8000)}, [...]any{stats.Entries, stats.Negatives, stats.Evictions, stats.NegativeEvictions})
	fill(t, c, 15_000, 16_000, Options{})
	assert.Equal(t, 1000, c.Stats().Negatives, "they keep their tenth")
	require.NoError(t, c.checkInvariants())
}

func TestL5TheAbsentKeysOfABatchGiveWayToItsValues(t *testing.T) {
	c := mustNew(t, Config[int, int]{MaxEntries: 1000, NegativeTTL: time.Hour})
	fill(t, c, -500, 0, Options{})
	keys, rows := make([]int, 900), map[int]int{}
	for key := range keys {
		keys[key] = key
		if key >= 500 {
			rows[key] = key
		}
	}
	_, err := c.GetOrLoadMany(t.Context(), keys, func(context.Context, []int) (map[int]int, error) { return rows, nil })
	require.NoError(t, err)
	s := c.Stats()
	assert.Equal(t, []int{900, 100, 0}, []int{s.Entries, s.Negatives, int(s.Evictions)})
}

func TestL5ANegativeEntry(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 20, NegativeTTL: time.Minute})
		db := &database{err: fmt.Errorf("no row: %w", ErrNotFound)}
		fill(t, c, 1, 21, Options{})
		for _, wait := range []time.Duration{0, time.Minute - 1, 1} {
			time.Sleep(wait)
			_, err := get(c, t.Context(), 0, db.load)
			require.ErrorIs(t, err, ErrNotFound)
		}
		assert.Equal(t, Stats{Misses: 2, NegativeHits: 1, Loads: 2, Evictions: 1, Entries: 19, Negatives: 1}, c.Stats())

		require.NoError(t, c.Set(0, 5))
		value, err := get(c, t.Context(), 0, db.load)
		assert.Equal(t, reply{value: 5}, reply{value, err})
		assert.Zero(t, c.Stats().Negatives)
	})
}

func TestL5ATinyCacheLendsOnlyFreeRoom(t *testing.T) {
	c, db := mustNew(t, Config[int, int]{MaxEntries: 9, NegativeTTL: time.Hour}), &database{err: ErrNotFound}
	for values := range 10 {
		fill(t, c, 0, values, Options{})
		for key := 100; key < 120; key++ {
			_, _ = c.GetOrLoad(t.Context(), key, db.load)
		}
		s := c.Stats()
		assert.Equal(t, []int{values, 9 - values, 0}, []int{s.Entries, s.Negatives, int(s.Evictions)})
	}
}

func TestL6ErrorBackoff(t *testing.T) {
	eachWay(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{
			MaxEntries: 100, ErrorBackoff: 2 * time.Second,
			RefreshBefore: time.Minute, StaleWhileRevalidate: time.Minute, StaleIfError: time.Hour,
		})
		const cold, due, revalidating, fallback = 0, 1, 2, 3
		fill(t, c, due, due+1, Options{TTL: 90 * time.Second})
		time.Sleep(time.Minute)
		fill(t, c, revalidating, revalidating+1, Options{ExpiresAt: time.Now()})
		fill(t, c, fallback, fallback+1, Options{ExpiresAt: time.Now().Add(-10 * time.Minute)})
		for key, want := range []reply{cold: {err: errDown}, {value: due}, {value: revalidating}, {value: fallback}} {
			db := &database{err: errDown}
			for range 1001 {
				require.LessOrEqual(t, db.queries.Load(), int64(1))
				value, err := get(c, t.Context(), key, db.load)
				require.Equal(t, want, reply{value, err})
				pass(2 * time.Millisecond)
			}
			assert.EqualValues(t, 2, db.queries.Load(), "key %d is tried again afterwards", key)
		}
	})
}

func TestGuardTurnsAwayKeysThatCannotExist(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Hour, Guard: func(key int) bool { return key > 0 }})
		db := new(database)
		_, err := get(c, t.Context(), 0, db.load)
		require.ErrorIs(t, err, ErrNotFound)
		_, err = get(c, t.Context(), 1, db.load)
		require.NoError(t, err)
		assert.EqualValues(t, 1, db.queries.Load())
		assert.Zero(t, c.Stats().Negatives)
	})
}

func TestL5ANegativeHitKeepsTheLoadersError(t *testing.T) {
	missing := fmt.Errorf("%w: %w", ErrNotFound, fs.ErrNotExist)
	load := func(context.Context, int) (int, Options, error) { return 0, Options{}, missing }
	plain := (&database{err: missing}).load
	for name, first := range map[string]func(context.Context, *Cache[int, int]){
		"GetOrLoad":     func(ctx context.Context, c *Cache[int, int]) { _, _ = c.GetOrLoad(ctx, 0, plain) },
		"GetOrLoadWith": func(ctx context.Context, c *Cache[int, int]) { _, _ = c.GetOrLoadWith(ctx, 0, load) },
		"GetOrLoadVia":  func(ctx context.Context, c *Cache[int, int]) { _, _ = c.GetOrLoadVia(ctx, 0, load, passing) },
		"Refresh":       func(ctx context.Context, c *Cache[int, int]) { _, _ = c.Refresh(ctx, 0, plain) },
		"GetOrLoadManyWith": func(ctx context.Context, c *Cache[int, int]) {
			_, _ = c.GetOrLoadManyWith(ctx, []int{0}, func(context.Context, []int) (map[int]Loaded[int], error) {
				return map[int]Loaded[int]{0: {Err: missing}}, nil
			})
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			c := mustNew(t, Config[int, int]{MaxEntries: 100, NegativeTTL: time.Minute})
			first(t.Context(), c)
			_, err := c.GetOrLoad(t.Context(), 0, seven)
			assert.Same(t, missing, err)
			_, err = c.GetOrLoadVia(t.Context(), 0, passing, giving(seven, Options{}))
			assert.Same(t, missing, err)

			// It is still a negative entry, and no remembered failure.
			values, err := c.GetOrLoadMany(t.Context(), []int{0}, bulkOf(seven))
			assert.NoError(t, err)
			assert.Empty(t, values)
			require.NoError(t, c.Restore(snapshotOf(t, 1, Options{})))
			assert.False(t, has(c, 0))
		})
	}
}

func TestL5ANegativeEntryIsChargedForItsError(t *testing.T) {
	const maxBytes = 1 << 20
	c := mustNew(t, Config[int, int]{MaxBytes: maxBytes, NegativeTTL: time.Hour})
	before := liveHeap()
	for key := range 1000 {
		_, err := c.GetOrLoad(t.Context(), key, (&database{err: fmt.Errorf("%10000d: %w", key, ErrNotFound)}).load)
		require.ErrorIs(t, err, ErrNotFound)
	}
	assert.InDelta(t, 0.95*maxBytes, liveHeap()-before, 0.1*maxBytes)
	assert.Positive(t, c.Stats().Negatives)
}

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
				assert.Equal(t, Stats{StaleHits: 1, FallbackHits: 1, Loads: 1, LoadErrors: 1, Entries: 1}, c.Stats())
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
