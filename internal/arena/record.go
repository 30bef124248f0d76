package arena

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
)

// The data of a record in pieces is the length of its key, the key, and the value. Even the smallest piece
// holds the length.
const keyLengthBytes = leastListedSize - pieceOverhead

// A Size is that of a record.
type Size struct {
	whole  int // the bytes of its one extent; more than any has, if its key is too long for that
	pieces int // its data otherwise
}

// SizeOf returns the size of a record.
func SizeOf(key, value []byte) Size {
	size := Size{extentBytes(len(key) + len(value)), keyLengthBytes + len(key) + len(value)}
	if len(key) > maxWholeKey {
		size.whole = math.MaxInt
	}
	return size
}

// Bytes returns about what the record takes.
func (s Size) Bytes() int { return s.pieces + headerBytes }

// Put stores a record in place of an old one with the same key, which may be the zero Ref. The digest is the
// owner's, for finding the record when Shrink moves it. If the system refuses memory, Put returns the pool's error,
// and the old record is gone all the same.
func (a *Arena) Put(old Ref, digest uint32, key, value []byte) (Ref, error) {
	size := SizeOf(key, value)
	if a.fitsIn(old, size) {
		e := a.at(old)
		afterFree := e.afterFree()
		e.setHeader(whole, len(key)+len(value), len(key), e.prev())
		e.setAfterFree(afterFree)
		copy(e.value(), value)
		return old, nil
	}

	most := a.bytes + a.Growth(a.Plan(old, size))
	a.Remove(old)
	if most > a.bytes {
		if err := a.grow(min(a.shortfall(size), most-a.bytes)); err != nil {
			return 0, err
		}
	}
	return a.write(digest, key, value), nil
}

// write needs room in the free extents.
func (a *Arena) write(digest uint32, key, value []byte) Ref {
	size := SizeOf(key, value)
	if size.whole <= a.free.largest() {
		ref := a.take(size.whole)
		e := a.at(ref)
		e.setHeader(whole, len(key)+len(value), len(key), Ref(digest))
		copy(e.key(), key)
		copy(e.value(), value)
		return ref
	}
	ref, _ := a.chain(size.pieces, first, Ref(digest))
	to := a.open(ref)
	binary.LittleEndian.PutUint32(to.take(keyLengthBytes), uint32(len(key)))
	to.write(key)
	to.write(value)
	return ref
}

// Remove frees a record.
func (a *Arena) Remove(ref Ref) {
	for ref != 0 {
		next := a.after(ref)
		a.release(ref)
		ref = next
	}
}

// after returns the next extent of a record, or the zero Ref.
func (a *Arena) after(ref Ref) Ref {
	if e := a.at(ref); e.kind() != whole {
		return e.next()
	}
	return 0
}

// HasKey reports whether the record's key is this one.
func (a *Arena) HasKey(ref Ref, key []byte) bool {
	if e := a.at(ref); e.kind() == whole {
		return bytes.Equal(e.key(), key)
	}
	return a.hasKeyInPieces(ref, key)
}

func (a *Arena) hasKeyInPieces(ref Ref, key []byte) bool {
	from := a.open(ref)
	if int(binary.LittleEndian.Uint32(from.take(keyLengthBytes))) != len(key) {
		return false
	}
	for len(key) > 0 {
		part := from.take(len(key))
		if !bytes.Equal(part, key[:len(part)]) {
			return false
		}
		key = key[len(part):]
	}
	return true
}

// AppendValue appends the record's value to dst.
func (a *Arena) AppendValue(dst []byte, ref Ref) []byte {
	if e := a.at(ref); e.kind() == whole {
		return append(dst, e.value()...)
	}
	return a.appendPieces(dst, ref)
}

func (a *Arena) appendPieces(dst []byte, ref Ref) []byte {
	from := a.open(ref)
	for skip := keyLengthBytes + int(binary.LittleEndian.Uint32(from.data)); skip > 0; {
		skip -= len(from.take(skip))
	}
	dst = append(slices.Grow(dst, len(from.data)+a.dataFrom(from.next)), from.data...)
	for from.next != 0 {
		from = a.open(from.next)
		dst = append(dst, from.data...)
	}
	return dst
}

// dataFrom returns the data in a piece and those after it.
func (a *Arena) dataFrom(ref Ref) (size int) {
	for ; ref != 0; ref = a.at(ref).next() {
		size += len(a.at(ref).data())
	}
	return size
}

// A cursor goes through a record's data, piece by piece.
type cursor struct {
	arena *Arena
	data  []byte // the rest of the present piece
	next  Ref
}

func (a *Arena) open(ref Ref) cursor {
	e := a.at(ref)
	return cursor{a, e.data(), e.next()}
}

// take returns the next bytes: at most n, and fewer where a piece ends.
func (c *cursor) take(n int) []byte {
	if len(c.data) == 0 {
		*c = c.arena.open(c.next)
	}
	part := c.data[:min(n, len(c.data))]
	c.data = c.data[len(part):]
	return part
}

func (c *cursor) write(b []byte) {
	for len(b) > 0 {
		b = b[copy(c.take(len(b)), b):]
	}
}
