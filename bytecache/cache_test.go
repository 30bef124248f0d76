package bytecache

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

func TestNewNamesTheFieldAtFault(t *testing.T) {
	for field, cfg := range map[string]Config{
		"MaxBytes is 0":    {},
		"MaxBytes is 1000": {MaxBytes: 1000},
		"MaxBytes is 1152": {MaxBytes: 1 << 60},
		"Shards":           {MaxBytes: mebibyte, Shards: -1},
		"TTL":              {MaxBytes: mebibyte, TTL: -1},
		"Jitter":           {MaxBytes: mebibyte, Jitter: 2},
	} {
		_, err := New(cfg)
		assert.ErrorContains(t, err, field)
	}
}

func TestNoSliceIsShared(t *testing.T) {
	c, key, value := newCache(t, Config{MaxBytes: mebibyte}), []byte("key"), []byte("value")
	require.NoError(t, c.Set(key, value))
	clear(key)
	clear(value)
	for range 2 {
		got, _ := c.Get(nil, []byte("key"))
		assert.Equal(t, "value", string(got))
		clear(got)
	}

	var missed string
	c.Observe(defter.Observer[string]{Miss: func(key string) { missed = key }})
	key = []byte("absent")
	c.Get(nil, key)
	clear(key)
	assert.Equal(t, "absent", missed)

	value = []byte("loaded")
	c.Observe(defter.Observer[string]{Load: func([]string, time.Duration, error) { clear(value) }}) // before callers are answered
	got, err := c.GetOrLoad(t.Context(), nil, nil, func(context.Context, []byte) ([]byte, error) { return value, nil })
	require.NoError(t, err)
	assert.Equal(t, "loaded", string(got))
}

func TestSetAndGetDoNotAllocate(t *testing.T) {
	c := newCache(t, Config{MaxBytes: 2 * mebibyte, TTL: time.Hour, Jitter: 0.1, NegativeTTL: time.Hour})
	for n := range 20 { // writes then have negative entries to look for
		_, err := c.GetOrLoad(t.Context(), nil, keyOf(n), func(context.Context, []byte) ([]byte, error) { return nil, ErrNotFound })
		require.ErrorIs(t, err, ErrNotFound)
	}
	fill(t, c, 100, 1000, 8*mebibyte)
	n := 0
	load := func(context.Context, []byte) ([]byte, error) { return nil, nil }
	assert.Zero(t, testing.AllocsPerRun(5000, func() {
		key, value, buf := make([]byte, 100), make([]byte, 2000), make([]byte, 0, 2000) // none may escape
		n++
		key[0], key[1] = byte(n), byte(n>>8)
		c.Get(buf, key)
		_ = c.Set(key, value[:n*37%2000])
		_ = c.Set(key, value[:n*41%2000])
		c.Get(buf, key)
		_, _ = c.GetOrLoad(t.Context(), buf, key, load)
	}))
}

func TestS4TheLimitOnAnEntryDependsOnTheCapAlone(t *testing.T) {
	for _, cfg := range []Config{
		{MaxBytes: 64 << 10}, {MaxBytes: 73_000}, {MaxBytes: 256 << 10}, {MaxBytes: 4 * mebibyte, Shards: 1}, {MaxBytes: 8*mebibyte - 1, Shards: 1024},
	} {
		cfg.NegativeTTL = time.Hour
		c, limit := newCache(t, cfg), int(cfg.MaxBytes/8*7)
		fill(t, c, 1, 200, int(cfg.MaxBytes))
		require.NoError(t, c.Set([]byte("k"), nil))
		before := c.Len()

		require.ErrorIs(t, c.Set([]byte("k"), make([]byte, limit)), ErrTooLarge)
		assert.False(t, has(c, []byte("k")), "the outdated value stayed")
		assert.Equal(t, before-1, c.Len())
		assert.EqualValues(t, 1, c.Stats().Rejections)

		for version := range uint32(2) {
			require.NoError(t, c.Set([]byte("k"), valueOf(0, limit-1, version)))
			got, _ := c.Get(nil, []byte("k"))
			assert.True(t, len(got) == limit-1 && isValueOf(0, got))
		}
	}
}

func TestOverwritingALargeValueEvictsNothing(t *testing.T) {
	c := newCache(t, Config{MaxBytes: 8 * mebibyte})
	fill(t, c, 0, 1000, mebibyte)
	for extra := range 3 {
		require.NoError(t, c.Set(nil, make([]byte, 5*mebibyte+extra)))
	}
	assert.Zero(t, c.Stats().Evictions)
}

func TestS3MemoryFollowsTheSizesOfValues(t *testing.T) {
	const maxBytes = 4 * mebibyte
	c, first := newCache(t, Config{MaxBytes: maxBytes}), 0
	for _, phase := range []struct{ size, percent int }{{100, 60}, {10_000, 80}, {600, 70}, {200_000, 70}, {100, 60}, {1024, 75}} {
		end := fill(t, c, first, phase.size, 3*maxBytes)
		payload := 0
		for n := first; n < end; n++ {
			if has(c, keyOf(n)) {
				payload += len(keyOf(n)) + phase.size
			}
		}
		assert.GreaterOrEqual(t, 100*payload/maxBytes, phase.percent, "values of %d bytes", phase.size)
		audit(t, c)
		first = end
	}
}

func TestAScanDoesNotFlushTheKeysInUse(t *testing.T) {
	c := newCache(t, Config{MaxBytes: 4 * mebibyte})
	hot, next := fill(t, c, 0, 1000, mebibyte), 1<<20
	hits := func() (hits int) {
		for n := range hot {
			if has(c, keyOf(n)) {
				hits++
			}
		}
		return hits
	}
	for range 4 {
		next = fill(t, c, next, 1000, mebibyte/2)
		hits()
	}
	fill(t, c, next, 1000, 12*mebibyte)
	assert.Greater(t, hits(), hot*9/10)
}

func TestT1AnEntryLivesUntilItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, Config{MaxBytes: mebibyte, TTL: time.Hour + time.Millisecond})
		require.NoError(t, c.Set(nil, nil))
		time.Sleep(time.Hour + time.Millisecond - 1)
		assert.True(t, has(c, nil))
		time.Sleep(time.Nanosecond)
		assert.False(t, has(c, nil))
	})
}

func TestT2JitterOnlyLengthens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, Config{MaxBytes: mebibyte, TTL: time.Hour, Jitter: 1})
		n := fill(t, c, 0, 10, 50_000)
		time.Sleep(time.Hour - 1)
		assert.Equal(t, n, c.Len())
		time.Sleep(time.Hour / 2)
		assert.InEpsilon(t, n/2, c.Len(), 0.15)
	})
}

func TestT3ExpiredEntriesGiveTheirMemoryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, Config{MaxBytes: 8 * mebibyte, Shards: 2, TTL: time.Minute})
		n := fill(t, c, 0, 100, 2*mebibyte)
		time.Sleep(time.Minute + 2*time.Second)
		assert.Equal(t, defter.Stats{Expirations: uint64(n)}, c.Stats())
		assert.Zero(t, c.pool.Resident())
	})
}

func TestAClosedCacheMissesAndRefuses(t *testing.T) {
	c := newCache(t, Config{MaxBytes: mebibyte})
	require.NoError(t, c.Set(nil, nil))
	require.NoError(t, c.Close())
	assert.False(t, has(c, nil))
	assert.False(t, c.Delete(nil))
	assert.ErrorIs(t, c.Set(nil, nil), ErrClosed)
	_, err := c.GetOrLoad(t.Context(), nil, nil, func(context.Context, []byte) ([]byte, error) { return nil, nil })
	assert.ErrorIs(t, err, ErrClosed)
}
