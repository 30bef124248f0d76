package defter

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// readEverySecond returns the last answer.
func readEverySecond(t *testing.T, seconds int, read func() (int, error)) (value int, err error) {
	t.Helper()
	for range seconds {
		value, err = read()
		pass(time.Second)
	}
	return value, err
}

func TestF2RefreshAfterReloadsByAge(t *testing.T) {
	for name, cfg := range map[string]Config[int, int]{
		"no TTL":                {},
		"sliding":               {TTL: 3 * time.Second, Sliding: true},
		"a later RefreshBefore": {TTL: time.Minute, RefreshBefore: time.Second},
		"MaxBytes":              {MaxBytes: 1 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, get way) {
				cfg.MaxEntries, cfg.RefreshAfter = 10, 10*time.Second
				c, db := mustNew(t, cfg), new(database)
				_, err := readEverySecond(t, 3600, func() (int, error) { return get(c, t.Context(), 1, db.load) })
				require.NoError(t, err)
				assert.EqualValues(t, 360, db.queries.Load())
				assert.EqualValues(t, 1, c.Stats().Misses)
			})
		})
	}
}

func TestF2TheSoonerRefreshWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: 10 * time.Second, RefreshBefore: 4 * time.Second, RefreshAfter: time.Hour})
		db := new(database)
		_, err := readEverySecond(t, 60, func() (int, error) { return c.GetOrLoad(t.Context(), 1, db.load) })
		require.NoError(t, err)
		assert.EqualValues(t, 10, db.queries.Load())
	})
}

func TestAnEntryKeepsItsOwnRefreshAfter(t *testing.T) {
	for name, cfg := range map[string]Config[int, int]{"MaxEntries": {MaxEntries: 10}, "MaxBytes": {MaxBytes: 1 << 20}} {
		inBubble(t, name, func(t *testing.T) {
			c, db := mustNew(t, cfg), new(database)
			require.NoError(t, c.SetWith(1, -1, Options{RefreshAfter: 10 * time.Second}))
			require.NoError(t, c.Set(2, -1))
			pass(6 * time.Second)
			assert.True(t, c.Touch(1, Forever))
			var saved bytes.Buffer
			require.NoError(t, c.Save(&saved))
			c = mustNew(t, cfg)
			require.NoError(t, c.Restore(&saved))

			read := func() (int, error) {
				_, _ = c.GetOrLoad(t.Context(), 2, db.load)
				return c.GetOrLoad(t.Context(), 1, db.load)
			}
			_, _ = readEverySecond(t, 4, read)
			assert.Zero(t, db.queries.Load())
			_, _ = readEverySecond(t, 21, read)
			assert.EqualValues(t, 3, db.queries.Load())

			db.set(0, errDown)
			pass(10 * time.Second)
			for range 100 {
				_, _ = read()
				synctest.Wait()
			}
			assert.EqualValues(t, 4, db.queries.Load(), "a failure pauses the reloads")
			require.NoError(t, c.checkInvariants())
		})
	}
}

func TestAValueOfUnknownAgeIsRefreshedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 10}), &database{row: 2}
		require.NoError(t, c.Set(1, 1))
		var saved bytes.Buffer
		require.NoError(t, c.Save(&saved))
		c = mustNew(t, Config[int, int]{MaxEntries: 10, RefreshAfter: time.Hour})
		require.NoError(t, c.Restore(&saved))
		value, err := readEverySecond(t, 2, func() (int, error) { return c.GetOrLoad(t.Context(), 1, db.load) })
		assert.Equal(t, reply{2, nil}, reply{value, err})
	})
}

func TestF2NotFoundIsRefreshed(t *testing.T) {
	for name, cfg := range map[string]Config[int, int]{"before": {RefreshBefore: 5 * time.Second}, "after": {RefreshAfter: 10 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(t *testing.T, get way) {
				cfg.MaxEntries, cfg.NegativeTTL, cfg.ErrorBackoff = 100, 15*time.Second, 2*time.Second
				c, db := mustNew(t, cfg), &database{err: ErrNotFound}
				read := func() (int, error) { return get(c, t.Context(), 1, db.load) }
				_, err := readEverySecond(t, 100, read)
				require.ErrorIs(t, err, ErrNotFound)
				assert.EqualValues(t, 10, db.queries.Load())

				db.set(0, errDown)
				_, err = readEverySecond(t, 4, read)
				require.ErrorIs(t, err, ErrNotFound, "a reload that fails leaves the absence")
				assert.EqualValues(t, 12, db.queries.Load())

				db.set(7, nil)
				value, err := readEverySecond(t, 2, read)
				assert.Equal(t, reply{7, nil}, reply{value, err})
				assert.EqualValues(t, 1, c.Stats().Misses)
			})
		})
	}
}

func TestSoftTimeoutServesTheStaleValueAndKeepsTheLoad(t *testing.T) {
	cfg := Config[int, int]{MaxEntries: 10, TTL: time.Minute, StaleIfError: time.Hour, SoftTimeout: 20 * time.Millisecond, MaxLoads: 1}
	bothModes(t, func(t *testing.T) {
		eachWay(t, func(t *testing.T, get way) {
			c, db := mustNew(t, cfg), &database{delay: time.Second, row: 7}
			timed := func(key int) (int, time.Duration) {
				began := time.Now()
				value, err := get(c, t.Context(), key, db.load)
				require.NoError(t, err)
				return value, time.Since(began)
			}
			fill(t, c, 1, 3, Options{})
			pass(time.Minute)
			for _, key := range []int{1, 1, 2} { // the second joins a load, and the third is queued
				value, took := timed(key)
				assert.Equal(t, key, value)
				assert.Equal(t, cfg.SoftTimeout, took)
			}
			assert.EqualValues(t, 3, c.Stats().FallbackHits)
			assert.Zero(t, c.Stats().HitRatio())
			pass(2 * time.Second)
			assert.Equal(t, [2]int{7, 7}, [2]int{valueOf(c, 1), valueOf(c, 2)})

			value, took := timed(3)
			assert.Equal(t, 7, value)
			assert.Equal(t, time.Second, took, "a key with no stale value waits")

			pass(time.Minute)
			time.AfterFunc(time.Millisecond, func() { c.Delete(1) })
			_, took = timed(1)
			assert.Equal(t, time.Second, took, "so does one whose stale value is invalidated")
		})
	})
}

func TestLoadsThatAreStuckOrGivenUpAreVisible(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := mustNew(t, Config[int, int]{MaxEntries: 10, InlineLoads: true}), &database{delay: time.Hour}
		ctx, cancel := context.WithCancel(t.Context())
		answer := ask(func() (int, error) { return c.GetOrLoad(ctx, 5, db.loadUntilDone) })
		pass(3 * time.Second)
		running := map[int]time.Duration{}
		for key, took := range c.RunningLoads() {
			running[key] = took
		}
		assert.Equal(t, map[int]time.Duration{5: 3 * time.Second}, running)
		cancel()
		require.ErrorIs(t, (<-answer).err, context.Canceled)
		assert.Equal(t, Stats{Misses: 1, AbandonedLoads: 1}, c.Stats())
	})
}

func TestGetEntryIsGetWithTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, Sliding: true, StaleIfError: time.Hour})
		var missed []int
		c.Observe(Observer[int]{Miss: func(key int) { missed = append(missed, key) }})
		require.NoError(t, c.Set(1, 2))
		pass(time.Second)
		e, ok := c.GetEntry(1)
		assert.True(t, ok && e.Key == 1 && e.Value == 2 && e.ExpiresAt.Equal(time.Now().Add(time.Minute)), e)
		pass(time.Minute)
		e, ok = c.GetEntry(1)
		assert.True(t, !ok && e == Entry[int, int]{})
		assert.Equal(t, []int{1}, missed)
		assert.InDelta(t, 0.5, c.Stats().HitRatio(), 0)
	})
}
