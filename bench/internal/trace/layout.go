package trace

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A Layout says what the lines of a log hold. In the zero Layout a header says so, or else each line is a key.
type Layout struct {
	Columns   []string // from ParseColumns
	Separator rune     // 0: the first of separators that fits the header, or the first line

	header string // the line that named the columns, once one has
}

// A comma may be part of a number or a key, and a space of anything, so they come late.
const separators = "\t;|, "

// columnNames has the columns that are read, under each of their names in lower case and without spaces, _ or -.
var columnNames = map[string]string{
	"key": "key", "cachekey": "key", "anonymizedkey": "key",
	"op": "op", "operation": "op", "command": "op",
	"opcount": "op_count",
	"size":    "size", "valuesize": "size", "objectsize": "size",
	"cost": "cost",
}

var nameJoiner = strings.NewReplacer(" ", "", "_", "", "-", "")

// columnsNamed returns a column for each name. Those that are not read are empty.
func columnsNamed(names []string) []string {
	columns := make([]string, len(names))
	for i, name := range names {
		columns[i] = columnNames[nameJoiner.Replace(strings.ToLower(name))]
	}
	return columns
}

// ParseColumns reads a list such as time,key,size.
func ParseColumns(list string) ([]string, error) {
	columns := columnsNamed(strings.Split(list, ","))
	return columns, checkColumns(columns)
}

func checkColumns(columns []string) error {
	for i, column := range columns {
		if column != "" && slices.Contains(columns[:i], column) {
			return fmt.Errorf("%s is named twice", column)
		}
	}
	if !slices.Contains(columns, "key") {
		return errors.New("no column is named key")
	}
	return nil
}

// countRead counts the columns that are read.
func countRead(columns []string) (n int) {
	for _, column := range columns {
		if column != "" {
			n++
		}
	}
	return n
}

// separators returns those to try.
func (l Layout) separators() string {
	if l.Separator != 0 {
		return string(l.Separator)
	}
	return separators
}
