package snapshot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// A Reader reads one snapshot, and not a byte past its end.
type Reader struct {
	Header Header

	r      io.Reader
	flags  uint64 // those that its version knows
	sum    *xxhash.Digest
	part   []byte // the header or block being read
	offset int64  // where it began
}

// NewReader reads and checks the header.
func NewReader(r io.Reader) (*Reader, error) {
	sr := &Reader{r: r, sum: xxhash.New()}
	start, err := sr.read(len(magic))
	if string(start) != magic[:len(start)] {
		return nil, ErrFormat
	}
	if err != nil {
		return nil, err
	}
	// The version comes before the checksum, which another version may have moved.
	version, err := sr.read(2)
	if err != nil {
		return nil, err
	}
	v := binary.LittleEndian.Uint16(version)
	if v < 1 || v > Version {
		return nil, fmt.Errorf("%w %d: this release reads up to version %d, so a newer one may have written it", ErrVersion, v, Version)
	}
	sr.flags = knownFlags[v]
	types, err := sr.readSealed(len(sr.part), 2*typeSize)
	if err != nil {
		return nil, err
	}
	key, value := types[:typeSize], types[typeSize:]
	if key[0] > 1 || value[0] > 1 {
		return nil, sr.corrupt("an unknown codec")
	}
	sr.Header = Header{Key: parseType(key), Value: parseType(value)}
	return sr, nil
}

func parseType(data []byte) Type {
	return Type{Custom: data[0] == 1, Fingerprint: binary.LittleEndian.Uint64(data[1:])}
}

// Each calls use for every record, until the end or an error. The record, its Key
// and its Value are valid only during the call; its Tags may be kept.
func (r *Reader) Each(use func(*Record) error) error {
	var record Record
	for {
		block, err := r.nextBlock()
		if err != nil || len(block) == 0 {
			return err
		}
		for p := (parser{rest: block, flags: r.flags}); len(p.rest) > 0; {
			if p.record(&record); p.failed {
				return r.corrupt("a malformed record")
			}
			if err := use(&record); err != nil {
				return err
			}
		}
	}
}

func (r *Reader) nextBlock() ([]byte, error) {
	r.offset += int64(len(r.part))
	r.part = r.part[:0]
	length, err := r.read(lengthSize)
	if err != nil {
		return nil, err
	}
	n := binary.LittleEndian.Uint32(length)
	if n > MaxBlock {
		return nil, fmt.Errorf("%w: the block at byte %d declares %d bytes, %w", ErrCorrupt, r.offset, n, ErrTooLarge)
	}
	if n > maxUnchecked {
		if err := r.checkLength(int(n)); err != nil {
			return nil, err
		}
	}
	return r.readSealed(lengthSize, int(n))
}

// checkLength confirms the length of a long block before the bulk of it is read: the checksum comes
// too late to save the memory. Such a block is one record, whose own lengths must add up to n. A
// single fault leaves either n or those lengths right, so no more is read than twice the true block.
func (r *Reader) checkLength(n int) error {
	if err := r.fill(lengthSize + sumSize); err != nil {
		return err
	}
	asEnd := *r.sum
	_, _ = asEnd.Write(make([]byte, lengthSize)) // never fails
	if asEnd.Sum64() == binary.LittleEndian.Uint64(r.part[lengthSize:]) {
		return r.corrupt("a wrong length") // it is the empty block at the end
	}

	for have := sumSize; have < n; {
		have = min(2*have, n)
		if err := r.fill(lengthSize + have); err != nil {
			return err
		}
		p := parser{rest: r.part[lengthSize:], flags: r.flags}
		p.head(new(Record))
		value := int(p.uint(MaxBlock))
		if p.failed {
			continue // the head may be longer than what has been read
		}
		if have-len(p.rest)+value == n {
			return nil
		}
		break
	}
	return r.corrupt("a wrong length")
}

// readSealed returns the n bytes at start, which end the current part, if its checksum is right.
func (r *Reader) readSealed(start, n int) ([]byte, error) {
	end := start + n
	if err := r.fill(end + sumSize); err != nil {
		return nil, err
	}
	_, _ = r.sum.Write(r.part[:end]) // never fails
	if r.sum.Sum64() != binary.LittleEndian.Uint64(r.part[end:]) {
		return nil, r.corrupt("a wrong checksum")
	}
	return r.part[start:end], nil
}

// read adds n bytes to the current part and returns those that it got.
func (r *Reader) read(n int) ([]byte, error) {
	start := len(r.part)
	err := r.fill(start + n)
	return r.part[start:], err
}

// fill reads until the current part has size bytes. The buffer grows as they arrive, so a length
// costs no memory by itself.
func (r *Reader) fill(size int) error {
	for len(r.part) < size {
		have := len(r.part)
		r.part = slices.Grow(r.part, min(size-have, max(have, blockTarget)))
		n, err := io.ReadFull(r.r, r.part[have:min(size, cap(r.part))])
		r.part = r.part[:have+n]
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("the snapshot is cut short after %d bytes: %w", r.offset+int64(len(r.part)), io.ErrUnexpectedEOF)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) corrupt(fault string) error {
	return fmt.Errorf("%w: the part at byte %d has %s", ErrCorrupt, r.offset, fault)
}
