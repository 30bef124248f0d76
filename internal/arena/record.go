package arena

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// A record's data is the length of its key, the key, and the value. Even the smallest piece holds the
// length.
const keyLengthBytes = unit - headerBytes

// Size returns the size of a record.
func Size(key, value []byte) int { return keyLengthBytes + len(key) + len(value) }

// Put stores a record in place of an old one with the same key, which may be the zero Ref. The digest is the
// owner's, for finding the record when Shrink moves it. If the system refuses memory, Put returns its error,
// and the old record is gone all the same.
func (a *Arena) Put(old Ref, digest uint32, key, value []byte) (Ref, error) {
	size := Size(key, value)
	if a.fitsIn(old, size) {
		e := a.at(old)
		e.setHeader(size, e.flags(), 0, e.prev())
		copy(e.data()[keyLengthBytes+len(key):], value)
		return old, nil
	}

	most := a.bytes + a.Growth(old, size)
	a.Remove(old)
	if most > a.bytes {
		if err := a.grow(min(a.shortfall(size), most-a.bytes)); err != nil {
			return 0, err
		}
	}
	ref, _ := a.allocate(size, Ref(digest), 0)
	to := a.open(ref)
	binary.LittleEndian.PutUint32(to.take(keyLengthBytes), uint32(len(key)))
	to.write(key)
	to.write(value)
	return ref, nil
}

// Remove frees a record.
func (a *Arena) Remove(ref Ref) {
	for ref != 0 {
		next := a.at(ref).next()
		a.freePiece(ref)
		ref = next
	}
}

// HasKey reports whether the record's key is this one.
func (a *Arena) HasKey(ref Ref, key []byte) bool {
	const start = headerBytes + keyLengthBytes
	if e := a.at(ref); e.next() == 0 {
		return int(e.field(headerBytes)) == len(key) && bytes.Equal(e[start:start+len(key)], key)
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
	if e := a.at(ref); e.next() == 0 {
		return append(dst, e.data()[keyLengthBytes+e.field(headerBytes):]...)
	}
	return a.appendPieces(dst, ref)
}

func (a *Arena) appendPieces(dst []byte, ref Ref) []byte {
	from := a.open(ref)
	for skip := keyLengthBytes + int(binary.LittleEndian.Uint32(from.data)); skip > 0; {
		skip -= len(from.take(skip))
	}
	dst = append(slices.Grow(dst, len(from.data)+a.sizeOf(from.next)), from.data...)
	for from.next != 0 {
		from = a.open(from.next)
		dst = append(dst, from.data...)
	}
	return dst
}

// sizeOf returns the data in a piece and those after it.
func (a *Arena) sizeOf(ref Ref) (size int) {
	for ; ref != 0; ref = a.at(ref).next() {
		size += a.at(ref).length()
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
