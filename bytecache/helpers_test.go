package bytecache

import (
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const mebibyte = 1 << 20

var (
	seedFlag = flag.Uint64("seed", 1, "the seed of the random tests")
	soakFlag = flag.Duration("soak", 0, "repeat each random test for this long, with fresh seeds")
)

// eachSeed runs the test once, or under -soak until it fails or the time is up.
func eachSeed(t *testing.T, test func(t *testing.T, seed uint64)) {
	end := time.Now().Add(*soakFlag)
	for seed, more := *seedFlag, true; more; seed = rand.Uint64() {
		passed := t.Run("seed="+strconv.FormatUint(seed, 10), func(t *testing.T) { test(t, seed) })
		more = passed && time.Now().Before(end)
	}
}

// newCache checks the cache's books when the test ends, and that Close returns every chunk.
func newCache(t testing.TB, cfg Config) *Cache {
	c, err := New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() {
		audit(t, c)
		assert.NoError(t, c.Close())
		assert.Zero(t, c.pool.Resident())
	})
	return c
}

// audit needs a cache that no one is writing to. It holds every lock at once, since a sweep may be under way.
func audit(t testing.TB, c *Cache) {
	var records, index int64
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		defer s.mu.Unlock()
		assert.NoError(t, s.index.Check())
		assert.NoError(t, s.records.Check(s.index.Len()))
		assert.LessOrEqual(t, s.due, s.index.Earliest())
		records += s.records.Bytes()
		index += s.index.Bytes()
	}
	require.Equal(t, index, c.indexBytes.Load())
	require.Equal(t, records+index, c.room.Used.Bytes.Load())
	require.LessOrEqual(t, records, c.pool.Resident())
	require.LessOrEqual(t, c.pool.Resident()+index, c.limit)
}

func keyOf(n int) []byte { return strconv.AppendInt([]byte("key:"), int64(n), 10) }

// valueOf returns a value that isValueOf can check without knowing its size or version.
func valueOf(n, size int, version uint32) []byte {
	value := make([]byte, 0, size+12)
	for len(value) < size {
		value = binary.LittleEndian.AppendUint32(value, version)
		value = binary.LittleEndian.AppendUint64(value, (uint64(n)<<32|uint64(size))*0x9e3779b97f4a7c15+uint64(len(value)))
	}
	return value[:size]
}

func isValueOf(n int, value []byte) bool {
	var version [4]byte
	copy(version[:], value)
	return string(value) == string(valueOf(n, len(value), binary.LittleEndian.Uint32(version[:])))
}

func has(c *Cache, key []byte) bool {
	_, ok := c.Get(nil, key)
	return ok
}

// fill stores the keys from first on, with values of the size, until they add up to so many bytes. It
// returns the number after the last.
func fill(t testing.TB, c *Cache, first, size, bytes int) (end int) {
	value := make([]byte, size)
	for end = first; bytes > 0; end++ {
		key := keyOf(end)
		if err := c.Set(key, value); err != nil {
			t.Fatal(err)
		}
		bytes -= len(key) + size
	}
	return end
}
