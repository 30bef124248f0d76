package arena

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/offheap"
)

const testChunk = 4096

func newArena(t *testing.T, chunkBytes int) *Arena {
	a, pool := new(Arena), offheap.NewPool(chunkBytes, 1<<30)
	a.Init(pool)
	t.Cleanup(func() {
		a.Clear()
		pool.Drain()
		assert.Zero(t, pool.Resident(), "a chunk was lost")
	})
	return a
}

type held struct {
	ref        Ref
	key, value []byte
}

func TestAgainstAModel(t *testing.T) {
	for seed := range uint64(3) {
		source := rand.NewChaCha8([32]byte{byte(seed)})
		random, a := rand.New(source), newArena(t, testChunk)
		draw := func(longest int) []byte {
			b := make([]byte, random.IntN(1+random.IntN(longest)))
			_, _ = source.Read(b)
			return b
		}
		var model []held
		shrinks, spread := 0, 0
		for step := range 1500 {
			longest := [...]int{20, 3 * testChunk, 300}[step/100%3]
			switch i := random.IntN(max(1, len(model))); {
			case len(model) == 0 || random.IntN(200) > len(model):
				h := held{key: draw(longest), value: draw(longest)}
				want := a.Bytes() + a.Growth(a.Plan(0, SizeOf(h.key, h.value)))
				var err error
				h.ref, err = a.Put(0, uint32(len(h.key)), h.key, h.value)
				require.NoError(t, err)
				require.Equal(t, want, a.Bytes())
				model = append(model, h)
			case step%8 == 1 && a.CanShrink():
				want := a.Bytes() - testChunk
				a.Shrink(func(digest uint32, from, to Ref) {
					h := &model[slices.IndexFunc(model, func(h held) bool { return h.ref == from })]
					require.EqualValues(t, len(h.key), digest)
					h.ref = to
				})
				require.Equal(t, want, a.Bytes())
				shrinks++
			case step%2 == 0:
				h := &model[i]
				h.value = draw(longest)
				most := a.Bytes() + a.Growth(a.Plan(h.ref, SizeOf(h.key, h.value)))
				var err error
				h.ref, err = a.Put(h.ref, uint32(len(h.key)), h.key, h.value)
				require.NoError(t, err)
				require.LessOrEqual(t, a.Bytes(), most)
			default:
				a.Remove(model[i].ref)
				model = slices.Delete(model, i, i+1)
			}

			require.NoError(t, a.Check(len(model)), "seed %d, step %d", seed, step)
			for _, h := range model {
				if !a.HasKey(h.ref, h.key) || !bytes.Equal(h.value, a.AppendValue(nil, h.ref)) {
					t.Fatalf("seed %d, step %d: record %#x has changed", seed, step, h.ref)
				}
				if len(h.key) > a.at(h.ref).length() {
					spread++
				}
			}
		}
		assert.Positive(t, shrinks)
		assert.Positive(t, spread, "no key lay in several pieces")
	}
}

func TestKeysAreComparedInFull(t *testing.T) {
	a, key := newArena(t, testChunk), make([]byte, 3*testChunk)
	ref, err := a.Put(0, 0, key, []byte{0})
	require.NoError(t, err)
	assert.False(t, a.HasKey(ref, key[1:]))
	assert.False(t, a.HasKey(ref, append(key, 0)))
	for i := range key {
		key[i]++
		require.False(t, a.HasKey(ref, key), "byte %d", i)
		key[i]--
	}
	assert.True(t, a.HasKey(ref, key))
}

func TestSizesAtTheEdgesOfTheFormat(t *testing.T) {
	a, source := newArena(t, MaxChunkBytes), make([]byte, 3*MaxChunkBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
	for _, keyLength := range []int{0, maxWholeKey, maxWholeKey + 1} {
		for _, edge := range []int{keyLength, MaxChunkBytes - 3*unit, 2*MaxChunkBytes - 5*unit} {
			for length := edge; length <= edge+5*unit; length++ {
				key, value := source[:keyLength], source[keyLength:length]
				want := a.Growth(a.Plan(0, SizeOf(key, value)))
				ref, err := a.Put(0, 0, key, value)
				require.NoError(t, err)
				require.NoError(t, a.Check(1), "%d of %d bytes are the key's", keyLength, length)
				require.Equal(t, want, a.Bytes())
				require.True(t, a.HasKey(ref, key) && bytes.Equal(value, a.AppendValue(nil, ref)))
				a.Remove(ref)
			}
		}
	}
}

func TestSmallHolesServeALargeRecord(t *testing.T) {
	a := newArena(t, testChunk)
	var refs []Ref
	for range 1000 {
		ref, err := a.Put(0, 0, nil, make([]byte, 100))
		require.NoError(t, err)
		refs = append(refs, ref)
	}
	for i := 0; i < len(refs); i += 2 {
		a.Remove(refs[i])
	}
	assert.Zero(t, a.Growth(a.Plan(0, SizeOf(nil, make([]byte, 40_000)))))
}
