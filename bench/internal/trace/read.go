// Package trace reads recordings of cache traffic, and replays them.
package trace

import (
	"bufio"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	maxRequests = math.MaxInt32
	maxLine     = 16 << 20
	gzipMagic   = "\x1f\x8b\x08"
)

// A Trace is a series of requests. Its keys are numbered from 0 as they first appear, since a cache
// cares only whether two keys are equal.
type Trace struct {
	Requests []int32
	Distinct int
	// One for each request, or nil if the log has no such column.
	Ops   []Op
	Sizes []int64
	Costs []time.Duration
}

// Bytes returns the sum of the keys' sizes. It takes the first of each that is not 0, which a log may give for a miss.
func (t Trace) Bytes() int64 {
	var bytes int64
	sized := make([]bool, t.Distinct)
	for i, size := range t.Sizes {
		if key := t.Requests[i]; size > 0 && !sized[key] {
			bytes, sized[key] = min(bytes+size, maxSize), true
		}
	}
	return bytes
}

// Name returns the name of the trace in a file: oltp for traces/oltp.u64.gz.
func Name(path string) string {
	return strings.TrimSuffix(strings.TrimSuffix(filepath.Base(path), ".gz"), ".u64")
}

// Read reads a file, plain or gzipped. NAME.u64 and NAME.u64.gz hold little-endian uint64 keys. Any
// other file has a request on each line: a key, or the columns that its header names.
// An error names the file.
func Read(path string) (Trace, error) { return Layout{}.Read(path) }

// Read is the function Read, for a log whose lines have this layout.
func (l Layout) Read(path string) (Trace, error) {
	t, err := l.read(path)
	if named := new(fs.PathError); err != nil && !errors.As(err, &named) {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return t, err
}

func (l Layout) read(path string) (Trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return Trace{}, err
	}
	defer file.Close() //nolint:errcheck // it was only read

	in := bufio.NewReader(file)
	// The first key of a plain .u64 file may look like anything. Peek's error comes again with Read.
	if start, _ := in.Peek(len(gzipMagic)); string(start) == gzipMagic && filepath.Ext(path) != ".u64" {
		unzipped, err := gzip.NewReader(in)
		if err != nil {
			return Trace{}, explain(err)
		}
		in = bufio.NewReader(unzipped)
	}
	var t Trace
	switch {
	case !strings.HasSuffix(strings.TrimSuffix(path, ".gz"), ".u64"):
		err = t.readLines(in, l)
	case l.Columns != nil:
		err = errors.New("a file of binary keys has no columns")
	default:
		err = t.readBinary(in)
	}
	if err == nil && len(t.Requests) == 0 {
		err = errors.New("the file holds no keys")
	} else if err == nil && t.Lookups() == 0 {
		err = errors.New("the file holds only sets and deletes, and no lookups")
	}
	if err != nil {
		return Trace{}, explain(err)
	}
	return t, nil
}

func explain(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the file is cut short: %w", err)
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("a line is longer than %d MiB", maxLine>>20)
	}
	return err
}

func (t *Trace) readBinary(in io.Reader) error {
	numbers := map[uint64]int32{}
	key := make([]byte, 8)
	for {
		if _, err := io.ReadFull(in, key); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := add(t, numbers, binary.LittleEndian.Uint64(key)); err != nil {
			return err
		}
	}
}

func (t *Trace) readLines(in io.Reader, layout Layout) error {
	lines := newLineScanner(in)
	var head []line
	for len(head) < headLines && lines.scan() {
		head = append(head, lines.line)
	}
	if lines.err != nil { // a failed read ends in part of a line
		return lines.err
	}
	layout, head, err := layout.resolve(head)
	if err != nil {
		return err
	}

	// Each line waits for the next, since the last may be a row of totals.
	numbers, columns := map[string]int32{}, newColumnReader(layout)
	var waiting line
	for {
		var next line
		switch {
		case len(head) > 0:
			next, head = head[0], head[1:]
		case lines.scan():
			next = lines.line
		case lines.err != nil:
			return lines.err
		default:
			return t.addLast(waiting, columns, numbers)
		}
		if isComment(next.text) || layout.repeatsHeader(next.text) || layout.Columns != nil && strings.Trim(next.text, separators) == "" {
			continue
		}
		if err := t.addLine(waiting, columns, numbers); err != nil {
			return err
		}
		waiting = next
	}
}

// addLast leaves out a row of totals, unless its label has been a key before.
func (t *Trace) addLast(l line, columns *columnReader, numbers map[string]int32) error {
	if columns.isTotal(l.text) {
		r, err := columns.read(l.text)
		if _, known := numbers[r.key]; err != nil || !known {
			return nil //nolint:nilerr // totals need not fit the columns
		}
	}
	return t.addLine(l, columns, numbers)
}

func (t *Trace) addLine(l line, columns *columnReader, numbers map[string]int32) error {
	r, err := columns.read(l.text)
	if err != nil {
		return l.fault(err)
	}
	if r.key == "" {
		return nil
	}
	for range r.times {
		if err := add(t, numbers, r.key); err != nil {
			return err
		}
		if columns.op >= 0 {
			t.Ops = append(t.Ops, r.op)
		}
		if columns.size >= 0 {
			t.Sizes = append(t.Sizes, r.size)
		}
		if columns.cost >= 0 {
			t.Costs = append(t.Costs, r.cost)
		}
	}
	return nil
}

func add[K comparable](t *Trace, numbers map[K]int32, key K) error {
	if len(t.Requests) == maxRequests {
		return fmt.Errorf("the file holds more than %d requests", maxRequests)
	}
	number, seen := numbers[key]
	if !seen {
		number = int32(t.Distinct)
		numbers[key] = number
		t.Distinct++
	}
	t.Requests = append(t.Requests, number)
	return nil
}
