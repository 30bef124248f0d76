package trace

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A line is one of a log's that is not blank.
type line struct {
	number int
	text   string
}

func (l line) fault(err error) error { return fmt.Errorf("line %d: %w", l.number, err) }

type lineScanner struct {
	scanner *bufio.Scanner
	line    line
	err     error // why scan returned false, if not for the end of the log
}

func newLineScanner(in io.Reader) *lineScanner {
	scanner := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(nil, maxLine+2)
	scanner.Split(splitLines())
	return &lineScanner{scanner: scanner}
}

// scan moves to the next line that is not blank.
func (s *lineScanner) scan() bool {
	for s.scanner.Scan() {
		s.line.number++
		text := s.scanner.Bytes()
		if bytes.IndexByte(text, 0) >= 0 {
			s.err = fmt.Errorf("line %d holds a zero byte: save a log as UTF-8, or name a file of binary keys NAME.u64", s.line.number)
			return false
		}
		if len(bytes.TrimSpace(text)) > 0 {
			s.line.text = string(text)
			return true
		}
	}
	s.err = s.scanner.Err()
	return false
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
