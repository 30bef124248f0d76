package defter

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/table"
)

// The tests of promises T1 to T4. docs/guarantees.md states them.

func TestT1AnEntryLivesUntilItsDeadline(t *testing.T) {
	for _, ttl := range []time.Duration{1, 10 * time.Millisecond, time.Second + 10*time.Millisecond, time.Hour, 200 * 365 * 24 * time.Hour} {
		for _, exact := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: ttl, ExactClock: exact})
				fill(t, c, 0, 1, Options{})
				c.Get(0) // publishes a horizon
				time.Sleep(ttl - 1)
				_, before := c.Get(0)
				time.Sleep(time.Nanosecond)
				_, at := c.Get(0)
				assert.True(t, before && !at, "TTL %v: %v before, %v at", ttl, before, at)
			})
		}
	}
}

func TestT1HugeDurationsSaturate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 1000, TTL: Forever - 1, Jitter: 1, StaleIfError: Forever, RefreshBefore: Forever})
		fill(t, c, 0, 100, Options{})
		fill(t, c, 100, 200, Options{TTL: Forever / 3 * 2, Sliding: true})
		fill(t, c, 200, 201, Options{ExpiresAt: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)})
		pass(100 * 365 * 24 * time.Hour)
		for key := range 201 {
			_, ok := c.Get(key)
			require.True(t, ok, key)
		}
		require.NoError(t, c.checkInvariants())
	})
}

func TestT2JitterOnlyLengthensUniformly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: Unlimited, TTL: 10 * time.Minute, Jitter: 0.1})
		fill(t, c, 0, 10_000, Options{})
		var tenths [10]int
		for key := range 10_000 {
			e, _ := c.Peek(key)
			extra := time.Until(e.ExpiresAt) - 10*time.Minute
			require.True(t, extra >= 0 && extra < time.Minute, extra)
			tenths[extra/(6*time.Second)]++
		}
		for _, n := range tenths {
			assert.InDelta(t, 1000, n, 200)
		}

		exact := time.Now().Add(time.Hour)
		fill(t, c, 0, 1, Options{TTL: 1})
		fill(t, c, 1, 2, Options{ExpiresAt: exact, TTL: time.Second})
		short, _ := c.Peek(0)
		fixed, _ := c.Peek(1)
		assert.Equal(t, time.Duration(1), time.Until(short.ExpiresAt))
		assert.True(t, fixed.ExpiresAt.Equal(exact))
	})
}

func TestT2NegativeEntriesJitterToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: Unlimited, NegativeTTL: time.Minute, Jitter: 1})
		db := &database{err: ErrNotFound}
		for key := range 1000 {
			_, _ = c.GetOrLoad(t.Context(), key, db.load)
		}
		pass(time.Minute - 1)
		assert.Equal(t, 1000, c.Stats().Negatives)
		pass(30 * time.Second)
		assert.InDelta(t, 500, c.Stats().Negatives, 120)
		pass(32 * time.Second)
		assert.Zero(t, c.Stats().Negatives)
	})
}

func TestT3ExpiredEntriesGiveTheirMemoryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, before := scaled(500_000), liveHeap()
		c := mustNew(t, Config[int, int]{MaxEntries: n + 1, TTL: time.Minute, Shards: 32})
		fill(t, c, -1, 0, Options{TTL: Forever})
		fill(t, c, 0, n, Options{})
		pass(time.Minute + 2*time.Second)
		assert.Equal(t, Stats{Entries: 1, Expirations: uint64(n)}, c.Stats())
		assert.Less(t, liveHeap()-before, int64(400<<10))
		runtime.KeepAlive(c)
	})
}

func TestT3TheSweepFollowsTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Hour, StaleWhileRevalidate: time.Second, StaleIfError: time.Minute})
		fill(t, c, 0, 3, Options{})
		require.True(t, c.Touch(0, time.Second))
		fill(t, c, 1, 2, Options{TTL: time.Second})
		pass(time.Minute)
		assert.Equal(t, 3, c.Len(), "they may still be served stale")
		pass(3 * time.Second)
		assert.Equal(t, 1, c.Len())
	})
}

func TestT3SweepingCostsWhatExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: Unlimited, Shards: 1})
		var looked atomic.Int64
		due := func(slot table.Slot) int64 { looked.Add(1); return c.engine.dueOf(slot) }
		c.engine.valueConfig.Due = due
		fill(t, c, 0, 50_000, Options{TTL: 1000 * time.Hour})
		fill(t, c, -10, 0, Options{TTL: 100 * time.Hour})
		looked.Store(0)
		pass(999 * time.Hour)
		assert.Equal(t, 50_000, c.Len())
		assert.Less(t, looked.Load(), int64(5000))
	})
}

func TestT4NothingRevivesAnExpiredEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Second, Sliding: true, StaleIfError: time.Hour})
		fill(t, c, 0, 2, Options{})
		for range 3 {
			time.Sleep(time.Second - 1)
			c.Get(0)
			c.Get(1)
		}

		// An Update of key 1 is paused until both keys have expired.
		var found []bool
		value, err := c.Update(1, func(old int, ok bool) (int, bool) {
			found = append(found, ok)
			time.Sleep(time.Second)
			return old + 10, true
		})
		require.NoError(t, err)
		assert.Equal(t, []bool{true, false}, found)
		assert.Equal(t, 10, value)
		_, slid := c.Get(0)
		assert.False(t, slid)
		assert.False(t, c.Touch(0, time.Hour))
		assert.False(t, has(c, 0))
	})
}

func TestT4UpdateKeepsADeadlineThatSlidMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *Cache[int, int]
		c = mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, Sliding: true, Size: func(key, value int) int64 {
			if value == 1 {
				time.Sleep(time.Second)
				c.Get(key)
			}
			return 0
		}})
		fill(t, c, 0, 1, Options{})
		_, err := c.Update(0, func(int, bool) (int, bool) { return 1, true })
		require.NoError(t, err)
		e, _ := c.Peek(0)
		assert.Equal(t, time.Minute, time.Until(e.ExpiresAt))
	})
}

func TestT4AReloadStartsANewLife(t *testing.T) {
	eachLoad(t, func(t *testing.T, get way) {
		c := mustNew(t, Config[int, int]{MaxEntries: 10, TTL: time.Minute, StaleIfError: time.Hour})
		fill(t, c, 0, 1, Options{ExpiresAt: time.Now().Add(time.Second)})
		time.Sleep(time.Second)
		_, err := get(c, t.Context(), 0, (&database{delay: 5 * time.Second}).load)
		require.NoError(t, err)
		e, _ := c.Peek(0)
		assert.Equal(t, time.Minute, time.Until(e.ExpiresAt))
	})
}
