package compat

import (
	"math"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	hashicorp "github.com/hashicorp/golang-lru/v2"
	hashicorpexpirable "github.com/hashicorp/golang-lru/v2/expirable"
	patrickmn "github.com/patrickmn/go-cache"
	"github.com/stretchr/testify/require"

	gocache "github.com/defter/defter/compat/gocache"
	"github.com/defter/defter/compat/lru"
	"github.com/defter/defter/compat/lru/expirable"
)

// These show both sides of differences that docs/migrating.md lists.

func TestOnlyTheOriginalKeepsEvictedNaNs(t *testing.T) {
	original, dropIn := must(hashicorp.New[float64, any](1)), must(lru.New[float64, any](1))
	for value := 1; value <= 3; value++ {
		original.Add(math.NaN(), value)
		dropIn.Add(math.NaN(), value)
	}
	require.Equal(t, []any{3, nil, nil}, original.Values())
	require.Equal(t, []any{3}, dropIn.Values())
}

func TestOnlyTheOriginalPadsValues(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		original := hashicorpexpirable.NewLRU[string, int](0, nil, time.Second)
		dropIn := expirable.NewLRU[string, int](0, nil, time.Second)
		// The drop-in sweeps the first alone, and the original waits for the last.
		for value, key := range []string{"first", "second", "last"} {
			original.Add(key, value+1)
			dropIn.Add(key, value+1)
			time.Sleep(2 * time.Millisecond)
		}
		time.Sleep(time.Second - 3*time.Millisecond)
		synctest.Wait()
		require.Equal(t, []int{3, 0, 0}, original.Values())
		require.Equal(t, []int{3}, dropIn.Values())
	})
}

func TestOnlyTheOriginalServesAtTheDeadline(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		original := hashicorpexpirable.NewLRU[string, int](0, nil, time.Second)
		dropIn := expirable.NewLRU[string, int](0, nil, time.Second)
		original.Add("key", 1)
		dropIn.Add("key", 1)
		time.Sleep(time.Millisecond)
		original.Add("holds off the sweep", 2)
		time.Sleep(time.Second - time.Millisecond)
		require.Equal(t, describe(1, true), describe(original.Get("key")))
		require.Equal(t, describe(0, false), describe(dropIn.Get("key")))
	})
}

func TestOnlyTheOriginalAdoptsTheMapOfNewFrom(t *testing.T) {
	adopted, copied := map[string]patrickmn.Item{}, map[string]gocache.Item{}
	patrickmn.NewFrom(0, 0, adopted).SetDefault("key", 1)
	gocache.NewFrom(0, 0, copied).SetDefault("key", 1)
	require.Len(t, adopted, 1)
	require.Empty(t, copied)

	require.Panics(t, func() { patrickmn.NewFrom(0, 0, nil).SetDefault("key", 1) })
	require.NotPanics(t, func() { gocache.NewFrom(0, 0, nil).SetDefault("key", 1) })
}

func TestOnlyTheOriginalLosesTheOldFile(t *testing.T) {
	afterFailedSave := func(c goCache) string {
		path := filepath.Join(t.TempDir(), "cache.gob")
		require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
		c.Set("key", nil, 0)
		require.Error(t, c.SaveFile(path))
		return string(must(os.ReadFile(path)))
	}
	require.Empty(t, afterFailedSave(patrickmn.New(0, 0)))
	require.Equal(t, "old", afterFailedSave(gocache.New(0, 0)))
}
