// Package trace reads recordings of cache traffic, and replays them.
package trace

import (
	"bufio"
	"bytes"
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
}

// Name returns the name of the trace in a file: oltp for traces/oltp.u64.gz.
func Name(path string) string {
	return strings.TrimSuffix(strings.TrimSuffix(filepath.Base(path), ".gz"), ".u64")
}

// Read reads a file, plain or gzipped. NAME.u64 and NAME.u64.gz hold little-endian uint64 keys. Any
// other file has a key on each line; blank lines and the space around a key do not count.
// An error names the file.
func Read(path string) (Trace, error) {
	t, err := read(path)
	if named := new(fs.PathError); err != nil && !errors.As(err, &named) {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return t, err
}

func read(path string) (Trace, error) {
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
	if strings.HasSuffix(strings.TrimSuffix(path, ".gz"), ".u64") {
		err = t.readBinary(in)
	} else {
		err = t.readLines(in)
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

func (t *Trace) readLines(in io.Reader) error {
	numbers := map[string]int32{}
	lines := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLine+1)
	lines.Split(splitLines())
	for lines.Scan() {
		key := bytes.TrimSpace(lines.Bytes())
		if len(key) == 0 {
			continue
		}
		if bytes.IndexByte(key, 0) >= 0 {
			return fmt.Errorf("key %d holds a zero byte: save a log as UTF-8, or name a file of binary keys NAME.u64", len(t.Requests)+1)
		}
		if err := add(t, numbers, string(key)); err != nil {
			return err
		}
	}
	return lines.Err()
}

// splitLines ends a line at CR or LF. The blank line that this finds within CRLF does no harm.
func splitLines() bufio.SplitFunc {
	searched := 0 // a long line arrives in small pieces, and searching it anew for each would be quadratic
	return func(data []byte, atEOF bool) (advance int, line []byte, err error) {
		if i := bytes.IndexAny(data[searched:], "\r\n"); i >= 0 {
			end := searched + i
			searched = 0
			return end + 1, data[:end], nil
		}
		if atEOF {
			return 0, data, bufio.ErrFinalToken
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
