package workload

import (
	"testing"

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
	client := &Client{
		stream: Stream{MixedTTL, []string{"a", "b", "c", "missing"}},
		cache: contender.Cache[string, string]{
			Get: func(key string) (string, bool) { gets++; return "", key != "missing" },
			Set: func(string, string) { sets++ },
		},
	}
	requests, misses := Together([]*Client{client}, func(c *Client) { c.Send(1); c.Send(39) })
	assert.Equal(t, []int{40, 10, 30, 20}, []int{requests, misses, gets, sets})
}

func TestStampedeLoadsOnce(t *testing.T) {
	got, err := RunStampede(contender.Defter, 1000)
	require.NoError(t, err)
	assert.Equal(t, 1, got.Loads)
}
