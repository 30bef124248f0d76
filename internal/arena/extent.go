package arena

import (
	"encoding/binary"
	"iter"
)

const (
	unit       = 16 // bytes; an extent starts at a multiple of it
	offsetBits = 12

	// MaxChunkBytes is the size of the largest chunk.
	MaxChunkBytes = unit << offsetBits
	// MaxChunks is how many chunks an arena can number.
	MaxChunks = 1<<(32-offsetBits) - 1
)

// A Ref names an extent by its chunk's number and its offset there. A record's Ref is that of its first
// piece. The zero Ref names none.
type Ref uint32

func (r Ref) chunk() uint32      { return uint32(r >> offsetBits) }
func (r Ref) offset() int        { return int(r%(1<<offsetBits)) * unit }
func (r Ref) plus(bytes int) Ref { return r + Ref(bytes/unit) }

// An extent is a chunk from the start of an extent on. It begins with three 32-bit fields:
//
//   - flags, under the length of the data that follows the header;
//   - next, the following piece of its record, or the following extent of its free list;
//   - prev, the one before. A record's first piece has the record's digest here.
//
// A free extent also ends with its size, by which the extent after it finds its start.
type extent []byte

const (
	headerBytes = 12
	footerBytes = 4
)

const (
	freeFlag      = 1 << iota
	afterFreeFlag // its left neighbour is free
	laterFlag     // it is a piece, and not its record's first
	flagBits      = iota
)

// extentBytes returns the size of an extent that holds so much data.
func extentBytes(length int) int { return (headerBytes + length + unit - 1) &^ (unit - 1) }

func (a *Arena) at(r Ref) extent { return a.chunks[r.chunk()][r.offset():] }

func (e extent) field(at int) uint32           { return binary.LittleEndian.Uint32(e[at:]) }
func (e extent) setField(at int, value uint32) { binary.LittleEndian.PutUint32(e[at:], value) }

func (e extent) flags() uint32       { return e.field(0) % (1 << flagBits) }
func (e extent) is(flag uint32) bool { return e.field(0)&flag != 0 }
func (e extent) length() int         { return int(e.field(0) >> flagBits) }
func (e extent) size() int           { return extentBytes(e.length()) }
func (e extent) data() []byte        { return e[headerBytes : headerBytes+e.length()] }
func (e extent) next() Ref           { return Ref(e.field(4)) }
func (e extent) prev() Ref           { return Ref(e.field(8)) }
func (e extent) setNext(r Ref)       { e.setField(4, uint32(r)) }
func (e extent) setPrev(r Ref)       { e.setField(8, uint32(r)) }

func (e extent) setHeader(length int, flags uint32, next, prev Ref) {
	e.setField(0, uint32(length)<<flagBits|flags)
	e.setNext(next)
	e.setPrev(prev)
}

// setAfterFree does nothing at the end of a chunk.
func (e extent) setAfterFree(afterFree bool) {
	if len(e) == 0 {
		return
	}
	first := e.field(0) &^ afterFreeFlag
	if afterFree {
		first |= afterFreeFlag
	}
	e.setField(0, first)
}

func (a *Arena) extentsOf(chunk uint32) iter.Seq2[Ref, extent] {
	return func(yield func(Ref, extent) bool) {
		ref := Ref(chunk << offsetBits)
		for e := a.at(ref); len(e) > 0 && yield(ref, e); e = e[e.size():] {
			ref = ref.plus(e.size())
		}
	}
}

// allocate chains pieces that hold length bytes, which the free extents must have room for. The first
// piece gets prev and the flags.
func (a *Arena) allocate(length int, prev Ref, flags uint32) (first, last Ref) {
	for length > 0 {
		held := min(length, a.free.largest()-headerBytes)
		piece := a.take(extentBytes(held))
		a.at(piece).setHeader(held, flags, 0, prev)
		if first == 0 {
			first = piece
		} else {
			a.at(last).setNext(piece)
		}
		length -= held
		last, prev, flags = piece, piece, laterFlag
	}
	return first, last
}

// take cuts an extent from the start of the smallest free one that has the size.
func (a *Arena) take(size int) Ref {
	ref := a.free.fitting(size)
	a.unlist(ref)
	e := a.at(ref)
	if rest := e.size() - size; rest > 0 {
		a.list(ref.plus(size), rest)
	} else {
		e[size:].setAfterFree(false)
	}
	return ref
}

// freePiece joins a piece with its free neighbours.
func (a *Arena) freePiece(ref Ref) {
	e := a.at(ref)
	size := e.size()
	if right := e[size:]; len(right) > 0 && right.is(freeFlag) {
		a.unlist(ref.plus(size))
		size += right.size()
	} else {
		right.setAfterFree(true)
	}
	if e.is(afterFreeFlag) {
		left := int(extent(a.chunks[ref.chunk()]).field(ref.offset() - footerBytes))
		ref, size = ref.plus(-left), size+left
		a.unlist(ref)
	}
	if size == a.chunkBytes {
		a.release(ref.chunk())
		return
	}
	a.list(ref, size)
}
