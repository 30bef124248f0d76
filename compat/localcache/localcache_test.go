package localcache_test

import (
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/compat/localcache"
)

// bench/compat compares this with TinyLFU, and runs it inside go-redis/cache.

func Example() {
	local, err := localcache.New(64<<20, time.Minute)
	if err != nil {
		panic(err)
	}
	// Hand it over as cache.New(&cache.Options{Redis: client, LocalCache: local}), which then calls:
	local.Set("greeting", []byte("hello"))
	data, ok := local.Get("greeting")
	fmt.Println(string(data), ok)
	// Output: hello true
}

const keys = 2000

func filled(t *testing.T, maxBytes int64, ttl time.Duration, data []byte) *localcache.Cache {
	c, err := localcache.New(maxBytes, ttl)
	require.NoError(t, err)
	for i := range keys {
		c.Set(strconv.Itoa(i), data)
	}
	return c
}

func held(c *localcache.Cache) (n int) {
	for i := range keys {
		if _, ok := c.Get(strconv.Itoa(i)); ok {
			n++
		}
	}
	return n
}

func TestCapMustBePositive(t *testing.T) {
	for _, maxBytes := range []int64{0, defter.Unlimited} {
		_, err := localcache.New(maxBytes, time.Minute)
		require.ErrorContains(t, err, "maxBytes")
	}
}

func TestCapIsInBytes(t *testing.T) {
	c := filled(t, 1<<20, time.Hour, make([]byte, 4096))
	misses := 0
	c.Observe(defter.Observer[string]{Miss: func(string) { misses++ }})
	n := held(c)
	require.Equal(t, keys-n, misses)
	require.InEpsilon(t, c.Config().MaxBytes, c.Stats().Bytes, 0.01)
	require.Less(t, n, 256)
	require.Greater(t, n, 200)
}

func TestCallerMayReuseItsBuffer(t *testing.T) {
	buffer := []byte("old")
	c := filled(t, 1<<20, time.Hour, buffer)
	copy(buffer, "new")
	data, _ := c.Get("0")
	require.Equal(t, "old", string(data))
}

func TestDeadlinesSpread(t *testing.T) {
	for ttl, spread := range map[time.Duration]time.Duration{time.Minute: 6 * time.Second, time.Hour: 10 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			c := filled(t, 1<<20, ttl, nil)
			time.Sleep(ttl - 1)
			require.Equal(t, keys, held(c))
			time.Sleep(spread / 2)
			require.InDelta(t, keys/2, held(c), keys/10)
			time.Sleep(spread/2 + 1)
			require.Zero(t, held(c))
		})
	}
}

func TestExtremeTTLs(t *testing.T) {
	for ttl, want := range map[time.Duration]int{-time.Hour: 0, 0: 0, defter.Forever: keys} {
		require.Equal(t, want, held(filled(t, 1<<20, ttl, nil)), "ttl %v", ttl)
	}
}
