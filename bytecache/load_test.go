package bytecache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

func slowLoader(calls *atomic.Int64) Loader {
	return func(_ context.Context, key []byte) ([]byte, error) {
		calls.Add(1)
		time.Sleep(time.Second)
		return append(key, '!'), nil
	}
}

func TestL1AKeyIsLoadedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, Config{MaxBytes: mebibyte})
		var calls atomic.Int64
		var wg sync.WaitGroup
		for range 50 {
			wg.Go(func() {
				got, err := c.GetOrLoad(t.Context(), nil, []byte("k"), slowLoader(&calls))
				assert.NoError(t, err)
				assert.Equal(t, "k!", string(got))
				clear(got) // each caller has its own
			})
		}
		wg.Wait()

		// This is a caller who missed just before that load ended.
		got, err := c.fetch(t.Context(), nil, []byte("k"), nil)
		require.NoError(t, err)
		assert.Equal(t, "k!", string(got))
		assert.True(t, has(c, []byte("k")))

		stats := c.Stats()
		assert.Equal(t, defter.Stats{Hits: 2, Misses: 50, Loads: 1, Coalesced: 49, LoadTime: time.Second, Entries: 1, Bytes: stats.Bytes}, stats)
		assert.EqualValues(t, 1, calls.Load())
	})
}

func TestL2AWriteSupersedesALoadThatIsQueued(t *testing.T) {
	for _, write := range []func(*Cache){(*Cache).Clear, func(c *Cache) { c.Delete(keyOf(1)) }} {
		synctest.Test(t, func(t *testing.T) {
			c := newCache(t, Config{MaxBytes: mebibyte, MaxLoads: 1})
			var wg sync.WaitGroup
			for n := range 2 {
				wg.Go(func() {
					_, err := c.GetOrLoad(t.Context(), nil, keyOf(n), slowLoader(new(atomic.Int64)))
					assert.NoError(t, err)
				})
				synctest.Wait()
			}
			write(c)
			wg.Wait()
			assert.False(t, has(c, keyOf(1)))
		})
	}
}

func TestL3TheLoadOutlivesItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, key := newCache(t, Config{MaxBytes: mebibyte}), []byte("k")
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		got, err := c.GetOrLoad(ctx, []byte("dst"), key, slowLoader(new(atomic.Int64)))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, "dst", string(got))
		clear(key)
		time.Sleep(2 * time.Second)
		got, _ = c.Get(nil, []byte("k"))
		assert.Equal(t, "k!", string(got))
	})
}

func TestL4NoLoaderWedgesAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, Config{MaxBytes: mebibyte, LoadTimeout: time.Millisecond})
		_, err := c.GetOrLoad(t.Context(), nil, nil, func(context.Context, []byte) ([]byte, error) { panic("boom") })
		assert.ErrorAs(t, err, new(*defter.PanicError))

		var askItself Loader
		askItself = func(ctx context.Context, key []byte) ([]byte, error) { return c.GetOrLoad(ctx, nil, key, askItself) }
		_, err = askItself(t.Context(), nil)
		assert.ErrorIs(t, err, defter.ErrLoadCycle)

		_, err = c.GetOrLoad(t.Context(), nil, nil, slowLoader(new(atomic.Int64)))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		time.Sleep(2 * time.Second)
		synctest.Wait()
		assert.False(t, has(c, nil), "a value that came too late was kept")

		_, err = c.GetOrLoad(t.Context(), nil, nil, nil)
		assert.ErrorIs(t, err, errNilLoader)
	})
}

func TestL5AbsentKeysEvictNoValue(t *testing.T) {
	c := newCache(t, Config{MaxBytes: mebibyte, NegativeTTL: time.Hour, NotFound: func(err error) bool { return errors.Is(err, fs.ErrNotExist) }})
	fill(t, c, 0, 1000, 2*mebibyte)
	before := c.Stats()
	for n := range 4000 {
		_, err := c.GetOrLoad(t.Context(), nil, keyOf(-1-n/2), func(context.Context, []byte) ([]byte, error) { return nil, fs.ErrNotExist })
		require.ErrorIs(t, err, ErrNotFound)
		require.ErrorIs(t, err, fs.ErrNotExist)
	}
	after := c.Stats()
	assert.Equal(t, before.Entries, after.Entries)
	assert.EqualValues(t, 2000, after.NegativeHits)
	assert.LessOrEqual(t, after.Bytes-before.Bytes, int64(mebibyte/negativesShare))
}

func absent(context.Context, []byte) ([]byte, error) { return nil, ErrNotFound }

func TestL5NegativeEntriesStayWithinTheirShareOfTheHeap(t *testing.T) {
	const maxBytes = 64 * mebibyte
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	c := newCache(t, Config{MaxBytes: maxBytes, Shards: 4, NegativeTTL: time.Hour})
	for n := range 20_000 {
		_, _ = c.GetOrLoad(t.Context(), nil, keyOf(n), func(context.Context, []byte) ([]byte, error) {
			return nil, fmt.Errorf("%100d: %w", n, ErrNotFound)
		})
	}
	assert.LessOrEqual(t, c.Stats().Bytes, int64(maxBytes/negativesShare))
	full := heap()
	c.Clear()
	assert.InEpsilon(t, maxBytes/negativesShare, full-heap(), 0.15)
}

func TestT3NegativeEntriesAreSwept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, Config{MaxBytes: mebibyte, NegativeTTL: time.Minute})
		_, _ = c.GetOrLoad(t.Context(), nil, keyOf(0), absent)
		for n, ttl := range []time.Duration{time.Second, time.Hour, -1} {
			_, _ = c.GetOrLoadWith(t.Context(), nil, keyOf(1+n), func(context.Context, []byte) ([]byte, Options, error) {
				return nil, Options{TTL: ttl}, ErrNotFound
			})
		}
		assert.Equal(t, 3, c.Stats().Negatives)
		time.Sleep(2 * time.Second)
		assert.Equal(t, 2, c.Stats().Negatives)
		time.Sleep(time.Minute)
		assert.Equal(t, defter.Stats{Misses: 4, Loads: 4}, c.Stats())
	})
}

func TestL6LoadsQueueAndEndAtClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, errs := newCache(t, Config{MaxBytes: mebibyte, MaxLoads: 1}), make(chan error)
		for n := range 3 {
			go func() {
				_, err := c.GetOrLoad(t.Context(), nil, keyOf(n/2), slowLoader(new(atomic.Int64)))
				errs <- err
			}()
			synctest.Wait()
		}
		assert.Equal(t, defter.Stats{Misses: 3, Coalesced: 1, Loading: 1, Queued: 1}, c.Stats())
		require.NoError(t, c.Close())
		for range 3 {
			assert.ErrorIs(t, <-errs, ErrClosed)
		}
		time.Sleep(time.Second)
	})
}
