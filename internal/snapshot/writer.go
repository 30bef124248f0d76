package snapshot

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/cespare/xxhash/v2"
)

// A Writer writes one snapshot, which is valid only after Close. After an error
// it must not be used again.
type Writer struct {
	w     io.Writer
	sum   *xxhash.Digest
	block []byte // room for the length, then the records not yet written
	next  []byte // the record being added
}

// NewWriter writes the header to w.
func NewWriter(w io.Writer, h Header) (*Writer, error) {
	sw := &Writer{w: w, sum: xxhash.New(), block: make([]byte, lengthSize)}
	header := binary.LittleEndian.AppendUint16([]byte(magic), Version)
	return sw, sw.seal(h.Value.appendTo(h.Key.appendTo(header)))
}

func (t Type) appendTo(buf []byte) []byte {
	var codec byte
	if t.Custom {
		codec = 1
	}
	return binary.LittleEndian.AppendUint64(append(buf, codec), t.Fingerprint)
}

// Write adds a record, and keeps no reference to it.
func (w *Writer) Write(r *Record) error {
	size := len(r.Key) + len(r.Value) // spares a hopeless record the copy
	if size <= MaxBlock {
		w.next = r.appendTo(w.next[:0])
		size = len(w.next)
	}
	if size > MaxBlock {
		return fmt.Errorf("an entry of %d bytes is %w", size, ErrTooLarge)
	}
	if held := len(w.block) - lengthSize; held > 0 && held+size > blockTarget {
		if err := w.flush(); err != nil {
			return err
		}
	}
	w.block = append(w.block, w.next...)
	return nil
}

// Close ends the snapshot. It does not close the underlying writer.
func (w *Writer) Close() error {
	if len(w.block) > lengthSize {
		if err := w.flush(); err != nil {
			return err
		}
	}
	return w.flush()
}

func (w *Writer) flush() error {
	block := w.block
	w.block = block[:lengthSize]
	binary.LittleEndian.PutUint32(block, uint32(len(block)-lengthSize))
	return w.seal(block)
}

// seal writes part, followed by its checksum.
func (w *Writer) seal(part []byte) error {
	_, _ = w.sum.Write(part) // never fails
	part = binary.LittleEndian.AppendUint64(part, w.sum.Sum64())
	n, err := w.w.Write(part)
	if err == nil && n < len(part) {
		return io.ErrShortWrite
	}
	return err
}
