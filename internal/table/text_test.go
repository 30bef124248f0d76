package table

import (
	"hash/maphash"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type name string

func newTextTable[V any](hashMask uint64) *Table[name, V] {
	seed, t := maphash.MakeSeed(), new(Table[name, V])
	hash := func(key name) uint64 { return maphash.Comparable(seed, key) & hashMask }
	t.Init(&Config[name, V]{Hash: hash, CopyKeys: true})
	return t
}

// With no hash, every key is compared with all the others.
func TestKeysThatDifferInOneByteOrInLengthAreToldApart(t *testing.T) {
	var keys []name
	for length := range maxTextBytes + 3 {
		zeros := strings.Repeat("\x00", length)
		keys = append(keys, name(zeros))
		if length > 0 && length <= maxTextBytes {
			keys = append(keys, name(standIn(zeros)))
		}
		for i := range length {
			keys = append(keys, name(zeros[:i]+"\xff"+zeros[i+1:]))
		}
	}
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	tab := newTextTable[int](0)
	for i, key := range keys {
		require.False(t, tab.Find(0, key).Found(), "%q", key)
		tab.Insert(0, key, i, 0, 0)
	}
	require.Equal(t, maxWidth, tab.segmentOf(0).texts.width())
	for i, key := range keys {
		value, _, cell := tab.Get(0, key)
		require.True(t, cell != nil && value == i, "%q", key)
		require.Equal(t, key, tab.Find(0, key).Key())
		require.Equal(t, key, tab.BorrowKey(tab.Find(0, key)))
	}
}

func TestTextsFollowTheLengthsOfKeys(t *testing.T) {
	t.Run("by value", func(t *testing.T) { driftKeys(t, func(n int) [3]byte { return [3]byte{byte(n), 1, 2} }) })
	t.Run("boxed", func(t *testing.T) { driftKeys(t, func(n int) [20]int64 { return [20]int64{19: int64(n)} }) })
}

// driftKeys fills a table with keys of one range of lengths after another, and removes most of the earlier ones.
func driftKeys[V comparable](t *testing.T, newValue func(int) V) {
	tab, want := newTextTable[V](goodHash), map[name]V{}
	random := rand.New(rand.NewPCG(1, 2))
	for _, phase := range []struct{ shortest, longest, width int }{{3, 8, 1}, {25, 25, 4}, {9, 16, 2}, {60, 90, 0}, {33, 48, 6}} {
		for key := range want {
			if random.IntN(50) > 0 {
				tab.Delete(tab.config.Hash(key), key)
				delete(want, key)
			}
		}
		for len(want) < 7000 {
			text := make([]byte, phase.shortest+random.IntN(phase.longest-phase.shortest+1))
			for i := range text {
				text[i] = byte(random.Uint32())
			}
			key, hash, value := name(text), tab.config.Hash(name(text)), newValue(len(want))
			if !tab.Find(hash, key).Found() {
				tab.Insert(hash, key, newValue(0), 0, 0)
			}
			tab.Find(hash, key).Overwrite(value, 1)
			want[key] = value
		}

		require.NoError(t, tab.Check())
		assert.Equal(t, phase.width, tab.segmentOf(0).texts.width(), "%+v", phase)
		for slot := range tab.All() {
			value, _, cell := tab.Get(tab.hashOf(slot), slot.Key())
			require.True(t, cell == slot.Cell() && value == want[slot.Key()], "%q", slot.Key())
		}
	}
}

func TestAFewLongKeysDoNotWidenEveryRow(t *testing.T) {
	keys := census{1: 90, maxWidth: 10}
	assert.Equal(t, 1, keys.bestWidth())
}
