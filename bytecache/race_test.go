package bytecache

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

func TestS6RacingReadersWritersClearAndClose(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		for round := range uint64(4) {
			c := newCache(t, Config{MaxBytes: 4 * mebibyte, NegativeTTL: time.Millisecond})
			var steps atomic.Int64
			var wg sync.WaitGroup
			for worker := range uint64(24) {
				wg.Go(func() {
					random := rand.New(rand.NewPCG(seed, round<<8|worker))
					for step := steps.Add(1); step < 8000; step = steps.Add(1) {
						if step == 7000 {
							assert.NoError(t, c.Close())
						}
						randomCall(t, c, random)
					}
				})
			}
			wg.Wait()
			assert.Zero(t, c.Len())
		}
	})
}

func randomCall(t *testing.T, c *Cache, random *rand.Rand) {
	n, size := random.IntN(1+random.IntN(3000)), random.IntN(6000)
	if random.IntN(400) == 0 {
		size = random.IntN(3 * mebibyte)
	}
	var err error
	switch command := random.IntN(3000); {
	case command == 0:
		c.Clear()
	case command < 10:
		assert.LessOrEqual(t, c.Stats().Bytes, c.maxBytes)
	case command < 100:
		c.Delete(keyOf(n))
	case command < 1400:
		err = c.SetWith(keyOf(n), valueOf(n, size, random.Uint32()), Options{TTL: time.Duration(command%2) * time.Millisecond})
	case command < 1700:
		var value []byte
		value, err = c.GetOrLoad(t.Context(), nil, keyOf(n), func(context.Context, []byte) ([]byte, error) {
			if command%4 == 0 {
				return nil, ErrNotFound
			}
			return valueOf(n, size, 0), nil
		})
		assert.True(t, isValueOf(n, value))
	default:
		value, _ := c.Get(nil, keyOf(n))
		assert.True(t, isValueOf(n, value))
	}
	if !errors.Is(err, ErrClosed) && !errors.Is(err, ErrNotFound) {
		assert.NoError(t, err)
	}
}

func TestL2NoCallerGetsAValueFromBeforeAWrite(t *testing.T) {
	c, key := newCache(t, Config{MaxBytes: mebibyte, NegativeTTL: time.Hour}), []byte("k")
	var source, invalidated atomic.Uint64 // an odd version is an absent row
	load := func(context.Context, []byte) ([]byte, error) {
		version := source.Load()
		runtime.Gosched()
		if version%2 == 1 {
			return nil, absentError(version)
		}
		return binary.LittleEndian.AppendUint64(nil, version), nil
	}
	const versions = 3000
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for least := uint64(0); least < versions && !t.Failed(); least = invalidated.Load() {
				value, err := c.GetOrLoad(t.Context(), nil, key, load)
				if version, absent := errors.AsType[absentError](err); absent {
					value = binary.LittleEndian.AppendUint64(nil, uint64(version))
				}
				assert.GreaterOrEqual(t, binary.LittleEndian.Uint64(value), least)
				runtime.Gosched()
			}
		})
	}
	for version := range uint64(versions + 1) {
		source.Store(version)
		if version%16 == 0 {
			c.Clear()
		} else {
			c.Delete(key)
		}
		invalidated.Store(version)
		runtime.Gosched()
	}
	wg.Wait()
}

type absentError uint64

func (absentError) Error() string { return "no such row" }
func (absentError) Unwrap() error { return ErrNotFound }

func TestSmallWritersDoNotStarveLargeOnes(t *testing.T) {
	c := newCache(t, Config{MaxBytes: 8 * mebibyte})
	var small, large sync.WaitGroup
	var done atomic.Bool
	for writer := range 4 {
		small.Go(func() {
			for n := writer << 24; !done.Load(); n++ {
				assert.NoError(t, c.Set(keyOf(n), make([]byte, 2000)))
				runtime.Gosched()
			}
		})
	}
	for writer := range 3 {
		large.Go(func() {
			for range 3 {
				assert.NoError(t, c.Set(keyOf(-1-writer), make([]byte, 6*mebibyte)))
			}
		})
	}
	large.Wait()
	done.Store(true)
	small.Wait()
}

func TestS6ADroppedCacheReturnsItsMemory(t *testing.T) {
	c, err := New(Config{MaxBytes: 4 * mebibyte, TTL: time.Hour})
	require.NoError(t, err)
	c.Observe(defter.Observer[string]{Miss: func(string) { c.Len() }}) // a cycle must not keep it alive
	_, err = c.GetOrLoad(t.Context(), nil, nil, func(context.Context, []byte) ([]byte, error) { return nil, nil })
	require.NoError(t, err)
	fill(t, c, 0, 1000, mebibyte)
	pool := c.pool
	require.Positive(t, pool.Resident())
	assert.Eventually(t, func() bool {
		runtime.GC()
		return pool.Resident() == 0
	}, time.Minute, time.Millisecond)
}
