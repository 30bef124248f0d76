package erased

import (
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func variable[T any](v T) Ptr { return To(&Var[T]{V: v}) }

func has(rows *Rows, row Row, key Ptr) bool { return rows.Has(row, key, new(atomic.Uint32), 0) }

type padded struct {
	flag   uint8
	name   string
	number uint16
}

func TestRowsGiveBackWhatTheyWereGiven(t *testing.T) {
	roundTrip(t, [2]int8{1, -1}, [2][3]byte{{1, 2, 3}, {4, 5, 6}})
	roundTrip(t, [2]int64{1, 1<<40 | 1}, [2]struct{}{})
	roundTrip(t, [2]float32{1, 2}, [2][]int{{1}, nil})
	roundTrip(t, [2]string{"", strings.Repeat("long", MaxText)}, [2]any{1, "two"})
	roundTrip(t, [2]padded{{1, "a", 2}, {1, "b", 2}}, [2][maxInline]byte{{maxInline - 1: 1}, {2}})
	roundTrip(t, [2]any{1, "1"}, [2][maxInline + 1]byte{{maxInline: 1}, {2}})
	roundTrip(t, [2][40]int{{39: 1}, {39: 2}}, [2]padded{{1, "a", 2}, {3, "b", 4}})
}

// roundTrip puts two entries side by side, and reads them from a copy.
func roundTrip[K comparable, V any](t *testing.T, keys [2]K, values [2]V) {
	t.Run(reflect.TypeFor[K]().String(), func(t *testing.T) {
		typ := NewRowType(KeysOf[K](), TypeOf[V](), TextRoom(0))
		require.Zero(t, typ.Size()%8)
		rows, copies := typ.Make(2), typ.Make(2)
		for _, i := range []uint32{1, 0} { // so that a write past the end of a row shows
			rows.At(i).SetDeadline(int64(i) - 5)
			rows.SetKey(rows.At(i), variable(keys[i]))
			rows.SetValue(rows.At(i), variable(values[i]))
		}
		for i := range uint32(2) {
			row := copies.At(i)
			copies.Copy(row, typ, rows.At(i))
			var key Var[K]
			var value Var[V]
			copies.CopyKey(row, To(&key))
			copies.LoadValue(row, To(&value))
			assert.Equal(t, keys[i], key.V)
			assert.Equal(t, values[i], value.V)
			assert.Equal(t, int64(i)-5, row.Deadline())
			assert.Equal(t, typ.keys.Hash(To(&key)), copies.Hash(row))
			assert.True(t, has(&copies, row, variable(keys[i])))
			assert.False(t, has(&copies, row, variable(keys[1-i])))
		}
	})
}

func TestAStringOfAnyLengthMovesBetweenRowsOfAnyWidth(t *testing.T) {
	const alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-*/"
	keys, widths := KeysOf[string](), []int{NoText, 8, 16, 32, 48, MaxText}
	for _, fromWidth := range widths {
		for _, toWidth := range widths {
			from, to := NewRowType(keys, TypeOf[int](), fromWidth).Make(1), NewRowType(keys, TypeOf[int](), toWidth).Make(1)
			var scratch Scratch
			for length := range len(alphabet) {
				key, row := alphabet[:length], to.At(0)
				from.SetKey(from.At(0), variable(key))
				to.Copy(row, &from.RowType, from.At(0))
				require.Equal(t, key, *At[string](scratch.Borrow(&to.RowType, row).Ptr))
				require.Equal(t, length <= toWidth, to.IsText(row))
				require.True(t, has(&to, row, variable(strings.Clone(key))), key)
				require.False(t, has(&to, row, variable(key+"\x00")), key)
				for i := range length {
					require.False(t, has(&to, row, variable(key[:i]+"?"+key[i+1:])), "byte %d of %s", i, key)
				}
			}
		}
	}
}

// A reader's copy of a string may have one key's pointer and another's length.
func TestAKeyIsNotFollowedOnceItsRowHasChanged(t *testing.T) {
	var sequence atomic.Uint32
	sequence.Store(2)
	texts, structs := NewRowType(KeysOf[string](), TypeOf[int](), NoText).Make(1), NewRowType(KeysOf[padded](), TypeOf[int](), NoText).Make(1)
	for rows, key := range map[*Rows]Ptr{&texts: variable("key"), &structs: variable(padded{name: "key"})} {
		rows.SetKey(rows.At(0), key)
		assert.True(t, rows.Has(rows.At(0), key, &sequence, 2))
		assert.False(t, rows.Has(rows.At(0), key, &sequence, 0))
	}
}

type target = [64]byte // too large to share an allocation

func TestARowKeepsWhatItPointsToUntilItIsReleased(t *testing.T) {
	type nested struct {
		_     uint8
		inner [2]struct {
			_ uint16
			p *target
		}
	}
	holds(t, func(p *target) *target { return p })
	holds(t, func(p *target) unsafe.Pointer { return unsafe.Pointer(p) })
	holds(t, func(p *target) []byte { return p[:] })
	holds(t, func(p *target) string { return View(p[:]) })
	holds(t, func(p *target) any { return p })
	holds(t, func(p *target) map[int]*target { return map[int]*target{0: p} })
	holds(t, func(p *target) func() byte { return func() byte { return p[0] } })
	holds(t, func(p *target) chan *target {
		c := make(chan *target, 1)
		c <- p
		return c
	})
	holds(t, func(p *target) (n nested) { n.inner[1].p = p; return n })
	holds(t, func(p *target) [maxInline / wordSize]*target { return [...]*target{maxInline/wordSize - 1: p} })
	holds(t, func(p *target) [100]*target { return [100]*target{99: p} })
}

func holds[V any](t *testing.T, wrap func(*target) V) {
	t.Run(reflect.TypeFor[V]().String(), func(t *testing.T) {
		rows := NewRowType(KeysOf[string](), TypeOf[V](), TextRoom(0)).Make(2)
		key, value := new(target), new(target)
		weakKey, weakValue := weak.Make(key), weak.Make(value)
		rows.SetKey(rows.At(1), variable(View(key[:])))
		rows.SetValue(rows.At(1), variable(wrap(value)))
		runtime.GC()
		assert.True(t, weakKey.Value() != nil && weakValue.Value() != nil, "freed too soon")
		rows.Release(rows.At(1))
		runtime.GC()
		assert.True(t, weakKey.Value() == nil && weakValue.Value() == nil, "not freed")
		runtime.KeepAlive(rows)
	})
}

func TestKeepCopiesEveryStringOfAKey(t *testing.T) {
	type key struct {
		id    int
		names [2]padded
	}
	buffer := []byte("name")
	keys, borrowed := KeysOf[key](), variable(key{1, [2]padded{{name: View(buffer)}, {name: View(buffer[:2])}}})
	kept, keptNew := Keep[key](keys, borrowed), keys.KeepNew(keys.Key(borrowed))
	clear(buffer)
	want := key{1, [2]padded{{name: "name"}, {name: "na"}}}
	assert.Equal(t, want, kept)
	assert.Equal(t, want, *At[key](keptNew.Ptr))
}

func TestAListKeepsItsVariablesInPlaceAndClearsThem(t *testing.T) {
	listHolds(t, padded{1, "a", 2})
	listHolds(t, uint8(1))
	listHolds(t, [chunkBytes + 1]byte{chunkBytes: 1})
	listHolds(t, struct{}{})
}

func listHolds[T comparable](t *testing.T, value T) {
	list := TypeOf[T]().NewList()
	for range 2 {
		var added []*T
		for range 1000 {
			p := At[T](list.Add())
			require.True(t, *p == *new(T), "a new variable is not zero")
			*p = value
			added = append(added, p)
		}
		require.Equal(t, len(added), list.Len())
		for i, p := range added {
			require.True(t, At[T](list.At(i)) == p && *p == value)
		}
		list.Reset()
	}
}
