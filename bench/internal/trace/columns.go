package trace

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A request is what a line of a log says.
type request struct {
	key   string
	op    Op
	times int
	size  int64
	cost  time.Duration
}

// A columnReader reads the lines of one log.
type columnReader struct {
	Layout
	key, op, opCount, size, cost int           // indexes in Columns, or -1
	buffer                       *bufio.Reader // spares each quoted line a new one
}

func newColumnReader(layout Layout) *columnReader {
	index := func(name string) int { return slices.Index(layout.Columns, name) }
	return &columnReader{
		Layout: layout, buffer: bufio.NewReader(nil),
		key: index("key"), op: index("op"), opCount: index("op_count"), size: index("size"), cost: index("cost"),
	}
}

// isComment reports whether the line is one for certain. A key may begin with # too.
func isComment(line string) bool {
	rest := strings.TrimLeft(strings.TrimSpace(line), "#")
	return strings.HasPrefix(strings.TrimSpace(line), "#") && (rest == "" || rest[0] == ' ' || rest[0] == '\t')
}

// read returns no key for a comment, or for a row of empty cells.
func (c *columnReader) read(line string) (request, error) {
	switch {
	case isComment(line):
		return request{}, nil
	case c.Columns == nil:
		return request{key: strings.TrimSpace(line), times: 1}, nil
	case strings.Trim(line, separators) == "":
		return request{}, nil
	}
	separator := c.Separator
	r, err := c.parse(line)
	if err != nil && strings.HasPrefix(line, "#") {
		c.Separator = separator // a comment does not choose it
		return request{}, nil
	}
	return r, err
}

func (c *columnReader) parse(line string) (request, error) {
	cells, err := c.cells(line)
	if err != nil {
		return request{}, err
	}
	r := request{key: cells[c.key], times: 1}
	if r.key == "" {
		return r, errors.New("the key is empty")
	}
	if c.op >= 0 {
		r.op, err = parseOp(cells[c.op])
	}
	if c.opCount >= 0 && err == nil {
		r.times, err = parseOpCount(cells[c.opCount])
	}
	if r.op == Delete { // which has no use for a size or a cost
		return r, err
	}
	if c.size >= 0 && err == nil && cells[c.size] != "-" { // which a web server logs for no body
		r.size, err = ParseSize(cells[c.size])
	}
	if c.cost >= 0 && err == nil {
		r.cost, err = parseCost(cells[c.cost])
	}
	return r, err
}

var totalLabel = regexp.MustCompile(`(?i)^[\s;|,"]*((grand )?totals?|sum):?"?\s*([\t;|, ]|$)|^\(\d+ rows?\)$`)

// isTotal reports whether the line begins as a spreadsheet's row of totals does, or is psql's count of rows.
func (c *columnReader) isTotal(line string) bool {
	return c.Columns != nil && totalLabel.MatchString(line)
}

// cells returns one for each column.
func (c *columnReader) cells(line string) ([]string, error) {
	if len(c.Columns) == 1 && c.Separator == ' ' { // a key may have spaces
		return []string{strings.TrimSpace(line)}, nil
	}
	if c.Separator == 0 {
		i := strings.IndexFunc(separators, func(separator rune) bool {
			cells, _ := c.split(line, separator)
			return len(cells) == len(c.Columns)
		})
		if i < 0 {
			return nil, fmt.Errorf("no tab, semicolon, bar, comma or space divides %.80q into the %d columns named", line, len(c.Columns))
		}
		c.Separator = rune(separators[i])
	}
	cells, err := c.split(line, c.Separator)
	if err == nil && len(cells) != len(c.Columns) {
		err = fmt.Errorf("%q divides %.80q into %d columns, and %d are named", c.Separator, line, len(cells), len(c.Columns))
	}
	return cells, err
}

// split drops empty cells beyond the last column, as spreadsheets leave them.
func (c *columnReader) split(line string, separator rune) ([]string, error) {
	c.buffer.Reset(strings.NewReader(strings.Trim(line, " ")))
	reader := csv.NewReader(c.buffer)
	reader.Comma, reader.LazyQuotes = separator, true
	reader.TrimLeadingSpace = separator != '\t' // it would swallow the tab after an empty cell
	cells, err := reader.Read()
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	for len(cells) > len(c.Columns) && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells, err
}
