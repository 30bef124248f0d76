package trace

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Layout says what the lines of a log hold. In the zero Layout the whole line is the key.
type Layout struct {
	Columns   []string // key, size and cost are read, and any other is skipped
	Separator rune     // 0: the first of separators that gives the first line its columns
}

// A comma may be part of a number or a key, and a space of anything, so they come late.
const separators = "\t;|, "

// ParseColumns reads a list such as time,key,size.
func ParseColumns(list string) ([]string, error) {
	var columns []string
	for name := range strings.SplitSeq(strings.ToLower(list), ",") {
		name = strings.TrimSpace(name)
		if slices.Contains(columns, name) && slices.Contains([]string{"key", "size", "cost"}, name) {
			return nil, fmt.Errorf("%s is named twice", name)
		}
		columns = append(columns, name)
	}
	if !slices.Contains(columns, "key") {
		return nil, errors.New("no column is named key; write a list such as key,size,cost")
	}
	return columns, nil
}

// A request is what a line of a log says.
type request struct {
	key  string
	size int64
	cost time.Duration
}

// A columnReader reads the lines of one log.
type columnReader struct {
	Layout
	key, size, cost int // indexes in Columns, or -1
	started         bool
	buffer          *bufio.Reader // spares each quoted line a new one
}

func newColumnReader(layout Layout) *columnReader {
	index := func(name string) int { return slices.Index(layout.Columns, name) }
	return &columnReader{Layout: layout, key: index("key"), size: index("size"), cost: index("cost"), buffer: bufio.NewReader(nil)}
}

// read returns no key for a header, or for a row of empty cells.
func (c *columnReader) read(line string) (r request, err error) {
	if c.Columns == nil {
		return request{key: strings.TrimSpace(line)}, nil
	}
	if strings.Trim(line, separators) == "" {
		return r, nil
	}
	cells, err := c.cells(line)
	if err != nil {
		return r, err
	}
	first := !c.started
	c.started = true
	if first && c.isHeader(cells) {
		return r, c.checkHeader(cells)
	}

	r.key = cells[c.key]
	if r.key == "" {
		return r, errors.New("the key is empty")
	}
	if c.size >= 0 && cells[c.size] != "-" { // which a web server logs for no body
		r.size, err = ParseSize(cells[c.size])
	}
	if c.cost >= 0 && err == nil {
		r.cost, err = parseCost(cells[c.cost])
	}
	return r, err
}

// cells returns one for each column.
func (c *columnReader) cells(line string) ([]string, error) {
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

// isHeader reports whether the cells have words where numbers belong, or call the key by its name.
func (c *columnReader) isHeader(cells []string) bool {
	isWord := func(i int) bool { return i < 0 || !strings.ContainsAny(cells[i], "0123456789") && len(cells[i]) > 1 }
	if c.size < 0 && c.cost < 0 {
		return strings.EqualFold(cells[c.key], "key")
	}
	return isWord(c.size) && isWord(c.cost)
}

// checkHeader catches columns that are named in the wrong order.
func (c *columnReader) checkHeader(cells []string) error {
	for i, cell := range cells {
		if named := slices.Index(c.Columns, strings.ToLower(cell)); named >= 0 && !strings.EqualFold(c.Columns[i], cell) {
			return fmt.Errorf("the header has %s in column %d, but it is named as column %d", cell, i+1, named+1)
		}
	}
	return nil
}
