package main

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/pattern"
)

// The patterns are seeded, but a cache's hash is not, so the margins leave room for chance.
func TestDefterIsNeverFarBehindLRU(t *testing.T) {
	for _, p := range pattern.All {
		margin := 2.5
		if p.Name == "to and fro" { // a limit that docs/policy.md names
			margin = 10
		}
		for _, capacity := range []int{200, 1000} {
			ours, err := hitRatio(p, contender.Defter, capacity)
			require.NoError(t, err)
			lru, err := hitRatio(p, contender.GolangLRU, capacity)
			require.NoError(t, err)
			assert.Greater(t, ours, lru-margin, "%s at %d", p.Name, capacity)
		}
	}
}

func TestACapacityOutOfRangeIsRefused(t *testing.T) {
	for _, capacity := range []int{-1, leastCapacity - 1, pattern.MaxCapacity + 1} {
		assert.ErrorContains(t, compare(io.Discard, nil, capacity), "it must be from")
	}
}
