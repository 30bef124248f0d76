package heapsize

import (
	"math/bits"
	"slices"
	"sync"
)

const (
	tinyBlock   = 16                                // smaller objects without pointers share a block, and any one keeps it alive
	headerAbove = bits.UintSize * bits.UintSize / 8 // larger objects with pointers start with a header...
	header      = 8                                 // ...of this size,
	largeAbove  = 32 << 10                          // unless they take whole pages
	page        = 8 << 10
	classStep   = 8 // every size class is a multiple of this
)

// classes maps a size, in steps, to its size class. It asks the allocator, which reveals the class
// in the capacity of a grown slice, so it cannot fall behind the runtime.
var classes = sync.OnceValue(func() *[largeAbove/classStep + 1]uint16 {
	var table [largeAbove/classStep + 1]uint16
	class := 0
	for i := range table {
		if size := i * classStep; size > class {
			class = cap(slices.Grow([]byte(nil), size))
		}
		table[i] = uint16(class)
	}
	return &table
})

// Alloc returns the heap taken by an object of size bytes, with or without pointers in it.
func Alloc(size int64, pointers bool) int64 {
	switch {
	case size == 0:
		return 0
	case size > largeAbove-header:
		return (size + page - 1) / page * page
	case pointers && size > headerAbove:
		size += header
	case !pointers && size < tinyBlock:
		return tinyBlock
	}
	return int64(classes()[(size+classStep-1)/classStep])
}

// Fit returns the most elements with pointers, of elemSize bytes each, that fit in the allocation
// that n of them need.
func Fit(n int, elemSize int64) int {
	room := Alloc(int64(n)*elemSize, true)
	if room > headerAbove && room < largeAbove {
		room -= header
	}
	return max(n, int(room/elemSize))
}
