package registry

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestActsAsAMap(t *testing.T) {
	for _, keys := range []int{3, 3 * small} {
		random := rand.New(rand.NewPCG(1, 2))
		var got Registry[int, int]
		want := map[int]*int{}
		for step := range 2000 {
			if key := random.IntN(keys); want[key] == nil {
				want[key] = new(step)
				got.Add(&key, want[key])
			} else {
				delete(want, key)
				got.Remove(key)
			}
			for key := range keys {
				require.Same(t, want[key], got.Get(key))
			}
			require.Equal(t, want, maps.Collect(got.All))
			require.Equal(t, len(want), got.Len())
		}
	}
}

func TestGivesItsMemoryBackAfterABurst(t *testing.T) {
	var r Registry[int, int]
	for key := range 100 {
		r.Add(&key, new(key))
	}
	for key := range r.All {
		r.Remove(key)
	}
	require.Equal(t, Registry[int, int]{}, r)
}
