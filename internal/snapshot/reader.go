package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/cespare/xxhash/v2"
)

// A Reader reads one snapshot, and not a byte past its end.
type Reader struct {
	Header Header

	r      io.Reader
	sum    *xxhash.Digest
	part   bytes.Buffer // the header or block being read
	offset int64        // where it began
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
	if v := binary.LittleEndian.Uint16(version); v != Version {
		return nil, fmt.Errorf("%w %d: this release reads version %d, so a newer one may have written it", ErrVersion, v, Version)
	}
	types, err := sr.readSealed(2 * typeSize)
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
		for p := (parser{rest: block}); len(p.rest) > 0; {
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
	r.offset += int64(r.part.Len())
	r.part.Reset()
	length, err := r.read(lengthSize)
	if err != nil {
		return nil, err
	}
	n := binary.LittleEndian.Uint32(length)
	if n > MaxBlock {
		return nil, fmt.Errorf("%w: the block at byte %d declares %d bytes, %w", ErrCorrupt, r.offset, n, ErrTooLarge)
	}
	return r.readSealed(int(n))
}

// readSealed returns the last n bytes of the current part, if its checksum is right.
func (r *Reader) readSealed(n int) ([]byte, error) {
	data, err := r.read(n + sumSize)
	if err != nil {
		return nil, err
	}
	_, _ = r.sum.Write(r.part.Bytes()[:r.part.Len()-sumSize]) // never fails
	if r.sum.Sum64() != binary.LittleEndian.Uint64(data[n:]) {
		return nil, r.corrupt("a wrong checksum")
	}
	return data[:n], nil
}

// read adds n bytes to the current part and returns those that it got. The buffer
// grows as they arrive, so a false length costs no memory.
func (r *Reader) read(n int) ([]byte, error) {
	start := r.part.Len()
	_, err := io.CopyN(&r.part, r.r, int64(n))
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("the snapshot is cut short after %d bytes: %w", r.offset+int64(r.part.Len()), io.ErrUnexpectedEOF)
	}
	return r.part.Bytes()[start:], err
}

func (r *Reader) corrupt(fault string) error {
	return fmt.Errorf("%w: the part at byte %d has %s", ErrCorrupt, r.offset, fault)
}
