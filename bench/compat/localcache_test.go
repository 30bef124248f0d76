package compat

import (
	"reflect"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/compat/localcache"
)

func TestLocalCacheMatchesTinyLFU(t *testing.T) {
	for seed, ttl := range []time.Duration{time.Minute, time.Minute, time.Hour, -time.Second} {
		synctest.Test(t, func(t *testing.T) {
			p := newPair(t, seed)
			// Their policies differ, so neither may fill up.
			original, dropIn := rediscache.NewTinyLFU(1_000_000, ttl), must(localcache.New(1<<20, ttl))
			original.UseRandomizedTTL(0)
			dropIn.UseRandomizedTTL(0)
			p.original.cache, p.dropIn.cache = original, dropIn
			requireSameMethods(t, original, dropIn)
			p.argument = func(param reflect.Type) any {
				if param.Kind() == reflect.String {
					return pick(p.rng, "", "a", "b", "c")
				}
				return pick(p.rng, nil, []byte{}, []byte(strconv.Itoa(p.rng.Int())))
			}
			for range 2000 {
				p.call(pick(p.rng, "Set", "Get", "Get", "Del"))
				p.sleep(pick(p.rng, 0, 7*time.Second, 49*time.Second))
			}
		})
	}
}

func TestLocalCacheInsideGoRedisCache(t *testing.T) {
	server := miniredis.RunT(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	c := rediscache.New(&rediscache.Options{
		Redis:        client,
		LocalCache:   must(localcache.New(1<<20, time.Hour)),
		StatsEnabled: true, // counts the reads that reach Redis
	})
	ctx, want := t.Context(), account{"root", []string{"admin"}}
	requireRead := func(key string, redisHits int) {
		t.Helper()
		var got account
		require.NoError(t, c.Get(ctx, key, &got))
		require.Equal(t, want, got)
		require.EqualValues(t, redisHits, c.Stats().Hits)
	}

	require.NoError(t, c.Set(&rediscache.Item{Key: "a", Value: want}))
	requireRead("a", 0)

	c.DeleteFromLocalCache("a")
	requireRead("a", 1)
	requireRead("a", 1)

	require.NoError(t, c.Delete(ctx, "a"))
	require.ErrorIs(t, c.Get(ctx, "a", new(account)), rediscache.ErrCacheMiss)

	loads := 0
	for range 3 {
		require.NoError(t, c.Once(&rediscache.Item{Key: "b", Do: func(*rediscache.Item) (any, error) {
			loads++
			return want, nil
		}}))
	}
	require.Equal(t, 1, loads)
	requireRead("b", 1)

	// This compresses to well under the cap, in a buffer that is well over it.
	want.Name = strings.Repeat("x", 2<<20)
	require.NoError(t, c.Set(&rediscache.Item{Key: "b", Value: want}))
	requireRead("b", 1)

	// Strings are not compressed. One past the cap is read from Redis, not as the key's old value.
	var got string
	require.NoError(t, c.Set(&rediscache.Item{Key: "b", Value: want.Name}))
	require.NoError(t, c.Get(ctx, "b", &got))
	require.Len(t, got, len(want.Name))
	require.EqualValues(t, 2, c.Stats().Hits)
}
