package tags

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

func TestIndexAgreesWithAMapAndKeepsItsWordOnBytes(t *testing.T) {
	keys := erased.KeysOf[string]()
	values := (&table.Config{Keys: keys, Values: erased.TypeOf[struct{}](), Texts: table.FittedTexts}).Init()
	var owner table.Table
	owner.Init(values)
	config, random := NewConfig(values), rand.New(rand.NewPCG(1, 2))
	x, want := config.NewIndex(), map[int][]string{}
	for range 5000 {
		n := random.IntN(20)
		key := keys.Key(erased.To(&erased.Var[string]{V: fmt.Sprintf("%0*d", 5*n, n)}))
		slot := owner.Find(key)
		if !slot.Found() {
			slot = owner.Insert(key, erased.Ptr{}, 0, 0)
		}
		var names []string
		for range random.IntN(4) {
			names = append(names, fmt.Sprint(random.IntN(30)))
		}
		names = Normalize(names)
		promised := x.Bytes() + config.Growth(x, key, names)
		x.Set(slot, key, names)
		want[n] = names
		require.Equal(t, promised, x.Bytes())
		require.Equal(t, names, x.Names(slot))

		name, carriers, most := fmt.Sprint(random.IntN(30)), 0, int64(0)
		for _, names := range want {
			most += config.MaxBytes(names)
			if slices.Contains(names, name) {
				carriers++
			}
		}
		require.Equal(t, carriers, x.Count(name))
		require.LessOrEqual(t, x.Bytes(), most)
	}
}

func TestACursorReadsWhatTheLogRetains(t *testing.T) {
	for _, c := range []struct {
		later int
		lost  bool
	}{{0, false}, {Retained, false}, {Retained + 2*chunkLen, true}} {
		var log Log
		log.Init()
		log.Append([]string{"before"})
		cursor := log.Cursor()
		log.Append(slices.Repeat([]string{"other"}, c.later))
		isBefore := func(hash uint64) bool { return hash == log.Hash("before") }
		assert.Equal(t, !c.lost, log.Read(&cursor, isBefore), c.later)

		if !c.lost {
			log.Append([]string{"other", "before"})
			assert.False(t, log.Read(&cursor, isBefore))
			assert.Equal(t, log.End()-1, cursor.Position())
		}
	}
}
