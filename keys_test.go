package defter

import (
	"bytes"
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/race"
)

// The table keeps short string keys as bytes, and the others as they are.

// numberedKeys returns n keys, most of which are short.
func numberedKeys(n int) map[string]string {
	keys := map[string]string{"": "empty"}
	for i := 1; i < n; i++ {
		keys[fmt.Sprintf("%0*d", [...]int{1, 7, 8, 9, 16, 25, 32, 32, 32, 100}[i%10], i)] = fmt.Sprint(i % 3)
	}
	return keys
}

func TestEveryWayOutGivesTheKeysThatWentIn(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		cfg, want := Config[string, string]{MaxEntries: Unlimited, Shards: 1, Policy: policy}, numberedKeys(5000)
		c := mustNew(t, cfg)
		for key, value := range want {
			require.NoError(t, c.Set(key, value))
			require.NoError(t, c.SetWith(key, value, Options{Tags: []string{value}}))
		}
		assert.Equal(t, want, maps.Collect(c.All()))

		var saved bytes.Buffer
		require.NoError(t, c.Save(&saved))
		c = mustNew(t, cfg)
		require.NoError(t, c.Restore(&saved))
		c.InvalidateTag("0")
		c.DeleteFunc(func(key, _ string) bool { return want[key] == "1" })
		maps.DeleteFunc(want, func(_, value string) bool { return value == "0" || value == "1" })
		assert.Equal(t, want, maps.Collect(c.All()))
		require.NoError(t, c.checkInvariants())
	})
}

func TestEvictingAStringKeyAllocatesNothing(t *testing.T) {
	keys := make([]string, 10_000)
	for i := range keys {
		keys[i] = fmt.Sprint("product:", i)
	}
	for _, onRemove := range []func(string, string, Cause){nil, func(string, string, Cause) {}} {
		c, next := mustNew(t, Config[string, string]{MaxEntries: 1000, OnRemove: onRemove}), 0
		set := func() {
			_ = c.Set(keys[next], "")
			next++
		}
		for range 5000 {
			set()
		}
		allocs := testing.AllocsPerRun(1000, set)
		if onRemove == nil || !race.Enabled { // with which a sync.Pool drops what it is given
			assert.Zero(t, allocs)
		}
		assert.Equal(t, 1000, c.Len())
	}
}
