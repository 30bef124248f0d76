package arena

import (
	"math/bits"

	"github.com/defter/defter/internal/prefetch"
)

// freeLists has a list of the free extents of each size. Two levels of bits say which lists are not empty,
// so the best fit is found in constant time, as in the TLSF allocator (Masmano, Ripoll, Crespo and Real,
// ECRTS 2004). An extent of n units is in list n-1.
type freeLists struct {
	room    int64 // the data that they could hold as pieces
	heads   []Ref
	summary uint64 // a bit for each word of inUse that is not 0
	inUse   [MaxChunkBytes / unit / 64]uint64
}

func listOf(size int) uint { return uint(size)/unit - 1 }

// largest returns the size of the largest free extent, or 0.
func (f *freeLists) largest() int {
	if f.summary == 0 {
		return 0
	}
	word := bits.Len64(f.summary) - 1
	return (word*64 + bits.Len64(f.inUse[word])) * unit
}

// fitting returns the smallest free extent of at least the size. There must be one.
func (f *freeLists) fitting(size int) Ref {
	list := listOf(size)
	word := list / 64
	lists := f.inUse[word] >> (list % 64) << (list % 64)
	if lists == 0 {
		word += 1 + uint(bits.TrailingZeros64(f.summary>>(word+1)))
		lists = f.inUse[word]
	}
	return f.heads[word*64+uint(bits.TrailingZeros64(lists))]
}

// PrefetchPut asks for what a Put of the size looks at first.
func (a *Arena) PrefetchPut(size Size) {
	prefetch.ForWrite(&a.free)
	if list := listOf(size.whole); list < uint(len(a.free.heads)) {
		prefetch.ForWrite(&a.free.heads[list])
	}
}

// list makes a free extent. The caller sees to the flag of its right neighbour.
func (a *Arena) list(ref Ref, size int) {
	f, list, e := &a.free, listOf(size), a.at(ref)
	e.setHeader(free, size-headerBytes, 0, 0)
	e.setField(size-footerBytes, uint32(size))
	if size < leastListedSize {
		return
	}
	head := f.heads[list]
	e.setNext(head)
	if head != 0 {
		a.at(head).setPrev(ref)
	}
	f.heads[list] = ref
	f.inUse[list/64] |= 1 << (list % 64)
	f.summary |= 1 << (list / 64)
	f.room += int64(size - pieceOverhead)
}

// unlist takes a free extent out of its list, and leaves its header as it is.
func (a *Arena) unlist(ref Ref) {
	f, e := &a.free, a.at(ref)
	if e.size() < leastListedSize {
		return
	}
	f.room -= int64(e.size() - pieceOverhead)
	next, prev := e.next(), e.prev()
	if next != 0 {
		a.at(next).setPrev(prev)
	}
	if prev != 0 {
		a.at(prev).setNext(next)
		return
	}
	list := listOf(e.size())
	f.heads[list] = next
	if next != 0 {
		return
	}
	f.inUse[list/64] &^= 1 << (list % 64)
	if f.inUse[list/64] == 0 {
		f.summary &^= 1 << (list / 64)
	}
}
