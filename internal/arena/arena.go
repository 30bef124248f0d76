// Package arena keeps records, each a key and a value, in memory outside the Go heap.
//
// # Terms
//
//   - A chunk is a block of memory from an offheap.Pool. An arena takes one when it needs room, and gives
//     it back as soon as it is empty.
//   - An extent is a run of bytes in a chunk. It is free, a whole record, or a piece of one.
//   - A record is a key and a value. Nearly all lie whole, and the rest in a chain of pieces.
//
// There are no size classes. A record takes the smallest free extent that holds it, and an extent that is
// freed joins its free neighbours. If no extent is large enough, the record is spread over the largest
// ones. So all free memory serves records of any size, and nothing need be moved when sizes change.
//
// An Arena is not safe for concurrent use. No slice of its memory leaves this package.
package arena

import "github.com/defter/defter/internal/offheap"

// slackShare is the part of an arena that must be free before a record is spread. Memory that is nearly
// full has only small holes, and each piece costs a reader a cache miss.
const slackShare = 16

// An Arena is ready for use after Init.
type Arena struct {
	chunks     [][]byte // by number; nil for 0, and for the numbers in vacant
	vacant     []uint32
	chunkBytes int
	pool       *offheap.Pool

	// Every write reads or changes these, so they do not share the cache line of chunks.
	bytes int64 // of the chunks
	free  freeLists
}

// Init makes the arena empty. The pool's chunks must be a power of two, and at most MaxChunkBytes.
func (a *Arena) Init(pool *offheap.Pool) { *a = Arena{pool: pool, chunkBytes: pool.ChunkBytes()} }

// FixedBytes returns the heap that an arena takes once it has a chunk.
func FixedBytes(chunkBytes int) int64 { return int64(chunkBytes/unit) * 4 }

// Bytes returns the size of the arena's chunks.
func (a *Arena) Bytes() int64 { return a.bytes }

// Used returns the part of Bytes that records could not be put in.
func (a *Arena) Used() int64 { return a.bytes - a.free.room }

// A Plan is for putting a record in place of an old one. It holds for as long as the old one stays where it is.
type Plan struct {
	size    Size
	inPlace bool
	freed   int64 // the chunks that the old record has to itself
}

// Plan reads every piece of the old record, which may be the zero Ref.
func (a *Arena) Plan(old Ref, size Size) Plan {
	plan := Plan{size: size, inPlace: a.fitsIn(old, size)}
	for ; old != 0; old = a.after(old) {
		if a.at(old).size() == a.chunkBytes {
			plan.freed += int64(a.chunkBytes)
		}
	}
	return plan
}

// Growth returns the most that Put would add to Bytes. It takes constant time.
func (a *Arena) Growth(plan Plan) int64 {
	if plan.inPlace {
		return 0
	}
	return max(0, a.shortfall(plan.size)-plan.freed)
}

// fitsIn reports whether a record of the size could take the very place of the old one.
func (a *Arena) fitsIn(old Ref, size Size) bool {
	return old != 0 && a.at(old).kind() == whole && a.at(old).size() == size.whole
}

// shortfall returns the bytes of the chunks to add for a record of the size.
func (a *Arena) shortfall(size Size) int64 {
	switch {
	case size.whole <= a.free.largest() || a.holds(size.pieces):
		return 0
	case size.whole <= a.chunkBytes:
		return int64(a.chunkBytes)
	}
	chunks, rest := size.pieces/(a.chunkBytes-pieceOverhead), size.pieces%(a.chunkBytes-pieceOverhead)
	if rest > 0 && (chunks == 0 || !a.holds(rest)) {
		chunks++
	}
	return int64(chunks) * int64(a.chunkBytes)
}

// holds reports whether so much data may go in pieces, with no chunk added.
func (a *Arena) holds(data int) bool {
	return a.free.largest()-pieceOverhead >= data || a.free.room >= int64(data)+a.bytes/slackShare
}

// grow adds all of the bytes or none.
func (a *Arena) grow(bytes int64) error {
	if a.chunks == nil {
		a.chunks = make([][]byte, 1)
		a.free.heads = make([]Ref, a.chunkBytes/unit)
	}
	for range bytes / int64(a.chunkBytes) {
		chunk, err := a.pool.Get()
		if err != nil {
			for a.free.largest() == a.chunkBytes {
				empty := a.free.fitting(a.chunkBytes)
				a.unlist(empty)
				a.dropChunk(empty.chunk())
			}
			return err
		}
		a.list(a.adopt(chunk), a.chunkBytes)
	}
	return nil
}

// adopt gives the chunk a number, and returns its start.
func (a *Arena) adopt(chunk []byte) Ref {
	number := uint32(len(a.chunks))
	if last := len(a.vacant) - 1; last >= 0 {
		number, a.vacant = a.vacant[last], a.vacant[:last]
		a.chunks[number] = chunk
	} else {
		a.chunks = append(a.chunks, chunk)
	}
	a.bytes += int64(a.chunkBytes)
	return Ref(number << offsetBits)
}

func (a *Arena) dropChunk(number uint32) {
	a.pool.Put(a.chunks[number])
	a.chunks[number] = nil
	a.vacant = append(a.vacant, number)
	a.bytes -= int64(a.chunkBytes)
}

// Clear removes every record.
func (a *Arena) Clear() {
	for _, chunk := range a.chunks {
		if chunk != nil {
			a.pool.Put(chunk)
		}
	}
	a.Init(a.pool)
}

// CanShrink reports whether the extents of any one chunk would fit in the others. One that is split as
// it moves takes less than half as much again.
func (a *Arena) CanShrink() bool { return a.free.room >= int64(a.chunkBytes)*3/2 }

// Sparse reports whether the arena can shrink, and is over a quarter free.
func (a *Arena) Sparse() bool { return a.free.room > a.bytes/4 && a.CanShrink() }

// Shrink moves the records and pieces out of one chunk, and gives that back. It needs CanShrink. It tells moved of each
// record whose Ref changes.
func (a *Arena) Shrink(moved func(digest uint32, from, to Ref)) {
	number := a.free.fitting(a.free.largest()).chunk() // likely to be among the emptiest
	for ref, e := range a.extentsOf(number) {
		if e.kind() == free {
			a.unlist(ref)
		}
	}
	for ref, e := range a.extentsOf(number) {
		switch digest := uint32(e.prev()); e.kind() {
		case whole:
			moved(digest, ref, a.write(digest, e.key(), e.value()))
		case first:
			moved(digest, ref, a.move(e))
		case later:
			a.move(e)
		case free:
		}
	}
	a.dropChunk(number)
}

// move puts a copy of the piece in its place in the chain.
func (a *Arena) move(piece extent) Ref {
	head, tail := a.chain(len(piece.data()), piece.kind(), piece.prev())
	to := a.open(head)
	to.write(piece.data())
	if piece.kind() == later {
		a.at(piece.prev()).setNext(head)
	}
	if next := piece.next(); next != 0 {
		a.at(tail).setNext(next)
		a.at(next).setPrev(tail)
	}
	return head
}
