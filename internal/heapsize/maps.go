package heapsize

import (
	"math"
	"math/bits"
)

// The layout of Go's maps, from internal/runtime/maps. A map is a directory of tables, a table an
// array of groups, and a group a control byte and a slot for each of eight entries. A map that fits
// in one group has no table.
const (
	mapHeader   = 2*8 + 4*wordSize
	tableHeader = 8 + 3*wordSize
	groupSlots  = 8
	tableSlots  = 1024               // at most
	tableFull   = tableSlots * 7 / 8 // the entries at which a table splits
	maxInSlot   = 128                // a larger key or element is an object of its own
)

// mapBytes returns the heap of a map that has grown to n entries, without what they point to.
func mapBytes(n int, key, elem *shape) int64 {
	bytes := Alloc(int64(mapHeader), true)
	if n == 0 {
		return bytes
	}
	var slot, align uintptr
	pointers := false
	for _, part := range [...]*shape{key, elem} {
		size, partAlign := part.size, uintptr(part.typ.Align())
		if size > maxInSlot {
			bytes += int64(n) * Alloc(int64(size), part.pointers)
			size, partAlign, pointers = wordSize, wordSize, true
		}
		slot = roundUp(slot, partAlign) + size
		align = max(align, partAlign)
		pointers = pointers || part.pointers
	}
	if elem.size == 0 {
		slot++ // Go pads a struct whose last field is empty
	}
	group := int64(groupSlots * (1 + roundUp(slot, align)))
	if n <= groupSlots {
		return bytes + Alloc(group, pointers)
	}

	slots := min(tableSlots, int64(1)<<bits.Len64(uint64((int64(n)*8-1)/7)))
	table := Alloc(int64(tableHeader), true) + Alloc(slots/groupSlots*group, pointers)
	tables := expectedTables(n)
	return bytes + int64(tables*float64(table)) + Alloc(int64(tables)*int64(wordSize), true)
}

// expectedTables is a mean: keys fall into tables at random, so some split sooner than others.
func expectedTables(n int) float64 {
	if n <= tableFull {
		return 1
	}
	tables := 2.0
	for level := 2.0; level*tableFull < 2*float64(n); level *= 2 {
		mean := float64(n) / level
		split := math.Erfc((tableFull-mean)/math.Sqrt(2*mean*(1-1/level))) / 2
		tables += level * split
	}
	return tables
}

func roundUp(n, multiple uintptr) uintptr { return (n + multiple - 1) / multiple * multiple }
