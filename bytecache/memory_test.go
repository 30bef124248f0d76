package bytecache

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMemoryGoesBackHoweverEntriesLeave(t *testing.T) {
	const size, bytes = 1000, 16 * mebibyte
	for name, leave := range map[string]func(c *Cache, key []byte){
		"deleted":           func(c *Cache, key []byte) { c.Delete(key) },
		"made small":        func(c *Cache, key []byte) { _ = c.Set(key, nil) },
		"expired at once":   func(c *Cache, key []byte) { _ = c.SetWith(key, nil, Options{TTL: -1}) },
		"expired in a time": func(c *Cache, key []byte) { _ = c.SetWith(key, make([]byte, size), Options{TTL: time.Second}) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCache(t, Config{MaxBytes: 2 * bytes, Shards: 4})
				end := fill(t, c, 0, size, bytes)
				for n := range end {
					if n%10 == 0 { // some in every chunk
						require.NoError(t, c.Set(keyOf(n), valueOf(n, size, 0)))
					} else {
						leave(c, keyOf(n))
					}
				}
				time.Sleep(2 * time.Second)
				synctest.Wait()
				assert.Less(t, c.pool.Resident(), int64(bytes/5))

				for n := 0; n < end; n += 10 {
					got, _ := c.Get(nil, keyOf(n))
					require.Equal(t, valueOf(n, size, 0), got)
				}
				for n := range end {
					c.Delete(keyOf(n))
				}
				time.Sleep(time.Second)
				synctest.Wait()
				assert.Zero(t, c.pool.Resident())
				assert.Zero(t, c.Stats().Evictions)
			})
		})
	}
}

func TestClearAndCloseCountWhatHasExpired(t *testing.T) {
	for name, empty := range map[string]func(*Cache){"Clear": (*Cache).Clear, "Close": func(c *Cache) { _ = c.Close() }} {
		synctest.Test(t, func(t *testing.T) {
			c := newCache(t, Config{MaxBytes: 4 * mebibyte, TTL: time.Millisecond})
			expired := fill(t, c, 0, 10, 10_000)
			require.NoError(t, c.SetWith(nil, nil, Options{TTL: time.Hour}))
			time.Sleep(time.Millisecond)
			require.Equal(t, expired+1, c.Len(), "a sweep came first")
			empty(c)
			assert.EqualValues(t, expired, c.Stats().Expirations, name)
		})
	}
}

// In a busy process, a goroutine that yields waits for the time slices of all the others.
func TestALargeSetDoesNotYield(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	c, large := newCache(t, Config{MaxBytes: 16 * mebibyte}), make([]byte, mebibyte)
	next := 0
	for range 20 { // the runtime may preempt any one of them
		c.Clear()
		next = fill(t, c, next, 10_000, 17*mebibyte)
		ran := make(chan struct{})
		go close(ran)
		require.NoError(t, c.Set(nil, large))
		select {
		case <-ran:
		default:
			return
		}
	}
	t.Error("another goroutine ran during every Set")
}

// tries counts the times that a change is tried, each of which reads the key's old record.
type tries int

func (n *tries) Registered() bool {
	*n++
	return true
}

func TestALargeOverwriteIsTriedOnlyAFewTimes(t *testing.T) {
	c := newCache(t, Config{MaxBytes: 32 * mebibyte})
	fill(t, c, 0, 1000, 32*mebibyte)
	require.NoError(t, c.Set(nil, make([]byte, 8*mebibyte)))

	var n tries
	ch := change{loads: c.loads, guard: &n}
	c.put(&ch, &pair{value: valueOf(0, 16*mebibyte, 0)}, &Options{})
	assert.LessOrEqual(t, n, tries(4))
	got, _ := c.Get(nil, nil)
	assert.True(t, len(got) == 16*mebibyte && isValueOf(0, got))
}

func BenchmarkOverwriteWithTwiceTheSize(b *testing.B) {
	for name, size := range map[string]int{"64MiB": 64 * mebibyte, "256MiB": 256 * mebibyte} {
		b.Run(name, func(b *testing.B) {
			c, value := newCache(b, Config{MaxBytes: 2 * int64(size)}), make([]byte, size)
			b.SetBytes(int64(size))
			for b.Loop() {
				b.StopTimer()
				c.Clear()
				require.NoError(b, c.Set(nil, value[:size/2]))
				fill(b, c, 0, 1000, size*7/5)
				b.StartTimer()
				require.NoError(b, c.Set(nil, value))
			}
		})
	}
}
