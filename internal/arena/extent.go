package arena

import (
	"encoding/binary"
	"iter"

	"github.com/defter/defter/internal/prefetch"
)

const (
	unit       = 8 // bytes; an extent starts at a multiple of it
	offsetBits = 12

	// MaxChunkBytes is the size of the largest chunk.
	MaxChunkBytes = unit << offsetBits
	// MaxChunks is how many chunks an arena can number.
	MaxChunks = 1<<(32-offsetBits) - 1
)

// A Ref names an extent by its chunk's number and its offset there. A record's Ref is that of its first
// extent. The zero Ref names none.
type Ref uint32

func (r Ref) chunk() uint32      { return uint32(r >> offsetBits) }
func (r Ref) offset() int        { return int(r%(1<<offsetBits)) * unit }
func (r Ref) plus(bytes int) Ref { return r + Ref(bytes/unit) }

// An extent is a chunk from the start of an extent on. It has a header of two 32-bit fields, and a body:
//
//	kind    first field                      second field   body
//	whole   key's length, length, flags      digest         key, value
//	first   length, flags                    digest         next piece, data
//	later   length, flags                    previous piece next piece, data
//	free    length, flags                    previous       next in its list, ..., size
//
// The length is the body's. The size at the end of a free extent is how the extent after it finds its start. A
// free extent of one unit has room for nothing else, and is in no list.
type extent []byte

const (
	headerBytes     = 8
	linkBytes       = 4
	pieceOverhead   = headerBytes + linkBytes
	footerBytes     = 4
	leastListedSize = 2 * unit
)

type kind uint32

const (
	whole kind = iota
	first
	later
	free

	afterFreeFlag = 4 // its left neighbour is free
	lengthShift   = 3
	keyShift      = lengthShift + offsetBits + 3

	maxWholeKey = 1<<(32-keyShift) - 1
)

// extentBytes returns the size of an extent with a body of the length.
func extentBytes(length int) int { return (headerBytes + length + unit - 1) &^ (unit - 1) }

func (a *Arena) at(r Ref) extent { return a.chunks[r.chunk()][r.offset():] }

func (e extent) field(at int) uint32           { return binary.LittleEndian.Uint32(e[at:]) }
func (e extent) setField(at int, value uint32) { binary.LittleEndian.PutUint32(e[at:], value) }

func (e extent) kind() kind      { return kind(e.field(0) % afterFreeFlag) }
func (e extent) afterFree() bool { return e.field(0)&afterFreeFlag != 0 }
func (e extent) length() int     { return int(e.field(0) % (1 << keyShift) >> lengthShift) }
func (e extent) keyLength() int  { return int(e.field(0) >> keyShift) }
func (e extent) size() int       { return extentBytes(e.length()) }
func (e extent) prev() Ref       { return Ref(e.field(4)) }
func (e extent) setPrev(r Ref)   { e.setField(4, uint32(r)) }

// These are for a whole record.

func (e extent) key() []byte   { return e[headerBytes : headerBytes+e.keyLength()] }
func (e extent) value() []byte { return e[headerBytes+e.keyLength() : headerBytes+e.length()] }

// These are for a piece, and next for a listed extent too.

func (e extent) next() Ref     { return Ref(e.field(headerBytes)) }
func (e extent) setNext(r Ref) { e.setField(headerBytes, uint32(r)) }
func (e extent) data() []byte  { return e[pieceOverhead : headerBytes+e.length()] }

// setHeader says that the left neighbour is not free.
func (e extent) setHeader(k kind, length, keyLength int, prev Ref) {
	e.setField(0, uint32(keyLength)<<keyShift|uint32(length)<<lengthShift|uint32(k))
	e.setPrev(prev)
}

// setAfterFree does nothing at the end of a chunk.
func (e extent) setAfterFree(afterFree bool) {
	if len(e) == 0 {
		return
	}
	field := e.field(0) &^ afterFreeFlag
	if afterFree {
		field |= afterFreeFlag
	}
	e.setField(0, field)
}

func (a *Arena) extentsOf(chunk uint32) iter.Seq2[Ref, extent] {
	return func(yield func(Ref, extent) bool) {
		ref := Ref(chunk << offsetBits)
		for e := a.at(ref); len(e) > 0 && yield(ref, e); e = e[e.size():] {
			ref = ref.plus(e.size())
		}
	}
}

// chain links pieces that hold so much data, which the free extents must have room for. The first piece
// gets the kind and prev.
func (a *Arena) chain(data int, k kind, prev Ref) (head, tail Ref) {
	for data > 0 {
		held := min(data, a.free.largest()-pieceOverhead)
		piece := a.take(extentBytes(linkBytes + held))
		a.at(piece).setHeader(k, linkBytes+held, 0, prev)
		a.at(piece).setNext(0)
		if head == 0 {
			head = piece
		} else {
			a.at(tail).setNext(piece)
		}
		data -= held
		tail, prev, k = piece, piece, later
	}
	return head, tail
}

// take cuts an extent from the start of the smallest free one that has the size.
func (a *Arena) take(size int) Ref {
	ref := a.free.fitting(size)
	a.Prefetch(ref, size)
	a.unlist(ref)
	e := a.at(ref)
	if rest := e.size() - size; rest > 0 {
		a.list(ref.plus(size), rest)
	} else {
		e[size:].setAfterFree(false)
	}
	return ref
}

// mostPrefetched is about what a processor can have under way. Its own prefetcher follows a longer copy.
const mostPrefetched = 1536

// Prefetch asks for an extent of about the size, and the header after it. Otherwise the rest would have to wait
// for the header, which says where it ends.
func (a *Arena) Prefetch(ref Ref, size int) {
	e := a.at(ref)
	prefetch.ForRead(e[:min(len(e), size+headerBytes, mostPrefetched)])
}

// release joins an extent with its free neighbours.
func (a *Arena) release(ref Ref) {
	e := a.at(ref)
	size := e.size()
	if right := e[size:]; len(right) > 0 && right.kind() == free {
		a.unlist(ref.plus(size))
		size += right.size()
	} else {
		right.setAfterFree(true)
	}
	if e.afterFree() {
		left := int(extent(a.chunks[ref.chunk()]).field(ref.offset() - footerBytes))
		ref, size = ref.plus(-left), size+left
		a.unlist(ref)
	}
	if size == a.chunkBytes {
		a.dropChunk(ref.chunk())
		return
	}
	a.list(ref, size)
}
