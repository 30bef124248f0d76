package registry

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/erased"
)

func keyOf(keys *erased.Keys, n int) erased.Key { return keys.Key(erased.To(&erased.Var[int]{V: n})) }

func TestActsAsAMap(t *testing.T) {
	for count, hashMask := range map[int]uint64{3: ^uint64(0), 3 * small: ^uint64(0), small: 1} {
		keys, random := erased.KeysOf[int](), rand.New(rand.NewPCG(1, 2))
		keys.HashMask = hashMask
		var got Registry
		want := map[int]*Entry{}
		for range 2000 {
			if n := random.IntN(count); want[n] == nil {
				want[n] = &Entry{Key: keyOf(keys, n)}
				got.Add(want[n], n)
			} else {
				got.Remove(want[n])
				require.False(t, want[n].Registered())
				got.Remove(want[n])
				delete(want, n)
			}
			for n := range count {
				require.Same(t, want[n], got.Find(keys, keyOf(keys, n)))
			}
			all := map[int]*Entry{}
			for e := range got.All {
				all[e.Owner().(int)] = e
			}
			require.Equal(t, want, all)
			require.Equal(t, len(want), got.Len())
		}
	}
}

func TestGivesItsMemoryBackAfterABurst(t *testing.T) {
	var r Registry
	keys := erased.KeysOf[int]()
	keys.HashMask = 31
	for n := range 100 {
		r.Add(&Entry{Key: keyOf(keys, n)}, n)
	}
	for e := range r.All {
		r.Remove(e)
	}
	require.Equal(t, Registry{}, r)
}
