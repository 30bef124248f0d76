package words

import (
	"hash/maphash"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

type everyKind struct {
	number uintptr
	text   string
	small  [3]byte
	slice  []int
	_      [0]*int
	boxed  any
	pairs  [2]struct {
		n uint16
		p *int
	}
	table map[int]int
	ch    chan int
}

func TestLayoutMarksEveryPointer(t *testing.T) {
	assert.EqualValues(t, 0b11_1010_11_001_0_01_0, LayoutOf[everyKind]())
	assert.EqualValues(t, 1, LayoutOf[func()]())
	assert.Panics(t, func() { LayoutOf[[3]byte]() })
	assert.Panics(t, func() { LayoutOf[[65]uintptr]() })
}

func TestAValueSurvivesStoreAndLoad(t *testing.T) {
	want := everyKind{number: 1, text: "two", small: [3]byte{3, 4, 5}, slice: []int{6}, boxed: 7.5, table: map[int]int{8: 9}, ch: make(chan int)}
	want.pairs[1].n, want.pairs[1].p = 10, new(11)
	layout := LayoutOf[everyKind]()

	var shared, got everyKind
	layout.Store(&shared, &want)
	layout.LoadFrom(&got, &shared, 0)
	assert.Equal(t, want, got)

	layout.Release(&shared)
	assert.True(t, unsafe.StringData(shared.text) == nil && shared.boxed == nil && shared.pairs[1].p == nil && shared.ch == nil)
}

func TestACloneOutlivesTheStack(t *testing.T) {
	type key struct {
		names  [2]string
		number *int
	}
	cloner, seed := NewCloner[key](), maphash.MakeSeed()
	var kept []key
	for i := range 3 {
		name := [2]byte{'k', byte('0' + i)}
		k := key{[2]string{unsafe.String(&name[0], 1), unsafe.String(&name[0], 2)}, new(i)}
		maphash.Comparable(seed, k)
		kept = append(kept, cloner.Clone(k))
		name = [2]byte{}
	}
	for i, k := range kept {
		assert.Equal(t, key{[2]string{"k", "k" + string(rune('0'+i))}, new(i)}, k)
	}
}
