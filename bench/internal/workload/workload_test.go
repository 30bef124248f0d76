package workload

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/bench/internal/contender"
)

func TestKey(t *testing.T) {
	assert.Equal(t, "catalog:item:000001048575", Key(1<<20-1))
}

func TestScatterIsAPermutation(t *testing.T) {
	seen := make([]bool, Read.Keys)
	for rank := range Read.Keys {
		seen[Read.scatter(rank)] = true
	}
	assert.NotContains(t, seen, false)
}

func TestClientOverwritesAndSetsAfterMisses(t *testing.T) {
	var gets, sets int
	cache := contender.Cache[string, string]{
		Get: func(key string) (string, bool) { gets++; return "", key != "missing" },
		Set: func(string, string) { sets++ },
	}
	client := &Client{send: sender([]string{"a", "b", "c", "missing"}, MixedTTL.Overwrites, cache, itself)}
	requests, misses := Together([]*Client{client}, func(c *Client) { c.Send(1); c.Send(39) })
	assert.Equal(t, []int{40, 10, 30, 20}, []int{requests, misses, gets, sets})
}

func TestValuesUnderMaxBytesAreUniform(t *testing.T) {
	shortest, longest, sum := LongestValue, 0, 0
	for i := range ChurnBytes.Keys {
		n := len(sliceOf(Key(i)))
		shortest, longest, sum = min(shortest, n), max(longest, n), sum+n
	}
	assert.Equal(t, []int{40, 2000}, []int{shortest, longest})
	assert.InDelta(t, 1020, sum/ChurnBytes.Keys, 10)
}

// A cache that ignored the sizes would win for the wrong reason.
func TestContendersKeepMaxBytes(t *testing.T) {
	w := Workload{Keys: 1 << 13, Capacity: 1 << 13, TTL: time.Hour, MaxBytes: 2 << 20}
	for _, who := range w.Contenders() {
		cache, err := contender.NewSlices(who, contender.Config{Capacity: w.Capacity, TTL: w.TTL, MaxBytes: w.MaxBytes})
		require.NoError(t, err)
		cache.Fill(w.Keys, func(i int) (string, []byte) { return Key(i), sliceOf(Key(i)) })
		held := 0
		for i := range w.Keys {
			value, _ := cache.Get(Key(i))
			held += len(value)
		}
		assert.InDelta(t, 0.85, float64(held)/float64(w.MaxBytes), 0.15, who.Name)
		cache.Close()
	}
}

func TestOnlyChurnMisses(t *testing.T) {
	for _, w := range []Workload{ReadInt, Read, ChurnInt, ChurnBytes} {
		clients, stop, err := w.Start(contender.Defter)
		require.NoError(t, err)
		_, misses := Together(clients, func(c *Client) { c.Send(1000) })
		assert.Equal(t, w.Evicts(), misses > 0, w.Name)
		stop()
	}
}

func TestLoadersAskTheSourceOnAMiss(t *testing.T) {
	for _, who := range Loaders {
		loads := 0
		get, err := NewReadThrough(t.Context(), who, func(key string) string { loads++; return key + "!" })
		require.NoError(t, err)
		for range 2 {
			value, err := get("key")
			require.NoError(t, err)
			assert.Equal(t, "key!", value, who.Name)
		}
		assert.Equal(t, who == Singleflight, loads == 2, who.Name)
	}
}

func TestStampedeLoadsOnce(t *testing.T) {
	got, err := RunStampede(contender.Defter, 1000)
	require.NoError(t, err)
	assert.Equal(t, 1, got.Loads)
}
