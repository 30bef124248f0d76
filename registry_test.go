package defter

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFlightsActAsAMap(t *testing.T) {
	const keys = 3
	random := rand.New(rand.NewPCG(1, 2))
	var got flights[int, int]
	want := make(map[int]*flight[int, int])
	var open []*flight[int, int] // some have been replaced, and must not remove their successors
	for range 2000 {
		if len(open) == 0 || len(open) < 2*keys && random.IntN(2) == 0 {
			f := &flight[int, int]{key: random.IntN(keys)}
			got.put(f)
			want[f.key], open = f, append(open, f)
		} else {
			i := random.IntN(len(open))
			f := open[i]
			got.remove(f)
			if open = slices.Delete(open, i, i+1); want[f.key] == f {
				delete(want, f.key)
			}
		}
		for key := range keys {
			require.Same(t, want[key], got.get(key))
		}
		require.Equal(t, slices.Sorted(maps.Keys(want)), slices.Sorted(got.keys))
		require.Equal(t, len(want) == 0, got.empty())
	}
}
