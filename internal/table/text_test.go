package table

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/erased"
)

type name string

func newTextTable[V any](hashMask uint64) *Table {
	keys, t := erased.KeysOf[name](), new(Table)
	keys.HashMask = hashMask
	t.Init((&Config{Keys: keys, Values: erased.TypeOf[V](), Texts: FittedTexts}).Init())
	return t
}

func (t *Table) named(key name) erased.Key { return t.config.Keys.Key(variable(key)) }

// With no hash, every key is compared with all the others.
func TestKeysThatDifferInOneByteOrInLengthAreToldApart(t *testing.T) {
	var keys []name
	for length := range erased.MaxText + 3 {
		zeros := strings.Repeat("\x00", length)
		keys = append(keys, name(zeros))
		for i := range length {
			keys = append(keys, name(zeros[:i]+"\xff"+zeros[i+1:]))
		}
	}
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	tab := newTextTable[int](0)
	for i, key := range keys {
		require.False(t, tab.Find(tab.named(key)).Found(), "%q", key)
		tab.Insert(tab.named(key), variable(i), 0, 0)
	}
	require.Equal(t, erased.MaxText, tab.segmentOf(0).rows.MaxText())
	var scratch erased.Scratch
	for i, key := range keys {
		var value erased.Var[int]
		_, cell := tab.Get(tab.named(key), erased.To(&value))
		require.True(t, cell != nil && value.V == i, "%q", key)
		slot := tab.Find(tab.named(key))
		require.Equal(t, key, keyIn[name](slot))
		require.Equal(t, key, *erased.At[name](slot.BorrowKey(&scratch).Ptr))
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
	for _, phase := range []struct{ shortest, longest, room int }{{3, 8, 8}, {25, 25, 32}, {9, 16, 16}, {70, 90, 8}, {33, 48, 48}} {
		for key := range want {
			if random.IntN(50) > 0 {
				tab.Delete(tab.named(key))
				delete(want, key)
			}
		}
		for len(want) < 7000 {
			text := make([]byte, phase.shortest+random.IntN(phase.longest-phase.shortest+1))
			for i := range text {
				text[i] = byte(random.Uint32())
			}
			key, value := name(text), newValue(len(want))
			if !tab.Find(tab.named(key)).Found() {
				tab.Insert(tab.named(key), variable(newValue(0)), 0, 0)
			}
			tab.Find(tab.named(key)).Overwrite(variable(value), 1)
			want[key] = value
		}

		require.NoError(t, tab.Check())
		assert.Equal(t, phase.room, tab.segmentOf(0).rows.MaxText(), "%+v", phase)
		for slot := range tab.All() {
			var value erased.Var[V]
			key := keyIn[name](slot)
			_, cell := tab.Get(tab.named(key), erased.To(&value))
			require.True(t, cell == slot.Cell() && value.V == want[key], "%q", key)
		}
	}
}

func TestAFewLongKeysDoNotWidenEveryRow(t *testing.T) {
	var keys census
	for n := range 100 {
		keys.add(8 + n/90*40)
	}
	assert.Equal(t, 8, keys.bestRoom())
}
