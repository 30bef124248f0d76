// Package trace reads recordings of cache traffic, and replays them.
package trace

import (
	"bufio"
	"bytes"
	"cmp"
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

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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
	Sizes []int64
	Costs []time.Duration
}

// Bytes returns the sum of the keys' sizes, as each first appears.
func (t Trace) Bytes() int64 {
	var bytes int64
	next := int32(0)
	for i, size := range t.Sizes {
		if t.Requests[i] == next {
			bytes = min(bytes+size, maxSize)
			next++
		}
	}
	return bytes
}

// Name returns the name of the trace in a file: oltp for traces/oltp.u64.gz.
func Name(path string) string {
	return strings.TrimSuffix(strings.TrimSuffix(filepath.Base(path), ".gz"), ".u64")
}

// Read reads a file, plain or gzipped. NAME.u64 and NAME.u64.gz hold little-endian uint64 keys. Any
// other file has a key on each line; blank lines and the space around a key do not count.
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
	numbers, columns := map[string]int32{}, newColumnReader(layout)
	lines := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLine+2)
	lines.Split(splitLines())
	for line := 1; lines.Scan(); line++ {
		if bytes.IndexByte(lines.Bytes(), 0) >= 0 {
			return fmt.Errorf("line %d holds a zero byte: save a log as UTF-8, or name a file of binary keys NAME.u64", line)
		}
		r, err := columns.read(lines.Text())
		if err != nil {
			return cmp.Or(lines.Err(), fmt.Errorf("line %d: %w", line, err)) // a failed read ends in part of a line
		}
		if r.key == "" {
			continue
		}
		if err := add(t, numbers, r.key); err != nil {
			return err
		}
		if columns.size >= 0 {
			t.Sizes = append(t.Sizes, r.size)
		}
		if columns.cost >= 0 {
			t.Costs = append(t.Costs, r.cost)
		}
	}
	return lines.Err()
}

// splitLines ends a line at LF, CRLF or CR.
func splitLines() bufio.SplitFunc {
	searched := 0 // a long line arrives in small pieces, and searching it anew for each would be quadratic
	afterCR := false
	return func(data []byte, atEOF bool) (advance int, line []byte, err error) {
		start := 0
		if afterCR && bytes.HasPrefix(data, []byte("\n")) {
			start = 1
		}
		searched = max(searched, start)
		if i := bytes.IndexAny(data[searched:], "\r\n"); i >= 0 {
			end := searched + i
			searched, afterCR = 0, data[end] == '\r'
			return end + 1, data[start:end], nil
		}
		if atEOF {
			return 0, data[start:], bufio.ErrFinalToken
		}
		searched = len(data)
		return 0, nil, nil
	}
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
