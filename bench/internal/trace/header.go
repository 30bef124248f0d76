package trace

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// headLines is how far into a log its header may be, not counting blank lines.
const headLines = 100

// resolve returns the layout of a log that begins with head, and the lines of head that follow its header.
func (l Layout) resolve(head []line) (Layout, []line, error) {
	first := slices.IndexFunc(head, func(l line) bool { return !isComment(l.text) })
	for i, candidate := range head {
		if isComment(candidate.text) {
			continue
		}
		found, ok, err := l.underHeader(candidate.text)
		switch {
		case !ok:
		case i > first && l.Columns == nil && countRead(found.Columns) == 1 && (err != nil || found.Separator == ' '):
			// It is a key with a word such as size or key in it.
		case !found.anyRequest(head[:i]): // what stands above is a title
			if err != nil {
				return l, nil, candidate.fault(err)
			}
			found.header = candidate.text
			return found, withoutRule(head[i+1:]), nil
		case countRead(found.Columns) > 1 && err == nil:
			return l, nil, candidate.fault(errLateHeader)
		}
	}
	l = l.resolveComment(head, first)
	if l.Columns == nil && hasColumns(head) {
		return l, nil, head[len(head)-1].fault(errUnnamedColumns)
	}
	if l.Columns == nil && first >= 0 && isJSONObject(head[first].text) {
		return l, nil, head[first].fault(errJSON)
	}
	return l, head, nil
}

// withoutRule drops the dashes that a database's shell draws under a header.
func withoutRule(body []line) []line {
	if len(body) > 0 && strings.Contains(body[0].text, "---") && strings.Trim(body[0].text, "-+| ") == "" {
		return body[1:]
	}
	return body
}

// repeatsHeader finds where files were joined. Under a header of one column, the line may be a key.
func (l Layout) repeatsHeader(text string) bool {
	return len(l.Columns) > 1 && strings.TrimPrefix(text, "\ufeff") == l.header
}

// timeAndMore matches a Unix time, or a date and a time of day, with another cell after it.
var timeAndMore = regexp.MustCompile(`^[\["]?(1\d{9}|\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d)[\d:.+Z-]*[\]"]?[\t;|, ]+\S`)

// hasColumns reports whether every line but the first, which may be a header, has a time or an op beside the key.
// To take such lines for keys would count nearly every request as a miss.
func hasColumns(head []line) bool {
	head = slices.DeleteFunc(slices.Clone(head), func(l line) bool { return isComment(l.text) })
	return len(head) > 1 && !slices.ContainsFunc(head[1:], func(l line) bool {
		cells := strings.FieldsFunc(l.text, func(r rune) bool { return r != ' ' && strings.ContainsRune(separators, r) })
		hasOp := len(cells) > 1 && slices.ContainsFunc(cells, isOp)
		return !hasOp && !timeAndMore.MatchString(l.text)
	})
}

func isOp(cell string) bool {
	_, ok := ops[strings.ToLower(cell)]
	return ok
}

var errUnnamedColumns = errors.New("the lines have a time or an op, and no header names the key; " +
	"name the columns as in -columns time,key, or take whole lines with -columns key")

func isJSONObject(text string) bool { return strings.HasPrefix(text, "{") && json.Valid([]byte(text)) }

var errJSON = errors.New("the line is a JSON object; pick out the keys first, as with jq -r .key, or take whole lines with -columns key")

var errLateHeader = errors.New("a header comes after requests")

// resolveComment takes the columns from a comment just above the first request, if it names them.
func (l Layout) resolveComment(head []line, first int) Layout {
	if l.Columns != nil || first < 1 {
		return l
	}
	found, ok, err := l.underHeader(strings.TrimLeft(head[first-1].text, "# "))
	if !ok || err != nil || !found.anyRequest(head[first:first+1]) {
		return l
	}
	return found
}

// underHeader reports whether the text looks like a header, and returns the layout of the lines below it.
func (l Layout) underHeader(text string) (_ Layout, ok bool, err error) {
	for _, separator := range l.separators() {
		cells, _ := newColumnReader(l).split(strings.TrimPrefix(text, "#"), separator)
		if len(cells) == 1 && separator != ' ' && l.Separator == 0 || slices.ContainsFunc(cells, beginsWithDigit) {
			continue
		}
		named := Layout{Columns: columnsNamed(cells), Separator: separator}
		hasKey, read := slices.Contains(named.Columns, "key"), countRead(named.Columns)
		switch {
		case hasKey && (separator != ' ' || read > 1 || len(cells) <= 2): // a title may have the word key too
			named, err = l.narrow(named)
			return named, true, err
		case l.Columns == nil && read > 0 && separator != ' ':
			return named, true, fmt.Errorf("the header %.80q names no key; name the columns with -columns", text)
		case len(cells) == len(l.Columns) && l.hasWordsForValues(cells):
			return Layout{Columns: l.Columns, Separator: separator}, true, l.agrees(named.Columns)
		}
	}
	return l, false, nil
}

func beginsWithDigit(cell string) bool { return cell != "" && '0' <= cell[0] && cell[0] <= '9' }

// narrow returns the columns of a header that l asks for. If the header lacks one, they go by l's order.
func (l Layout) narrow(header Layout) (Layout, error) {
	if l.Columns == nil {
		return header, checkColumns(header.Columns)
	}
	for _, column := range l.Columns {
		if column == "" || slices.Contains(header.Columns, column) {
			continue
		}
		if len(header.Columns) != len(l.Columns) {
			return header, fmt.Errorf("the header has no column named %s", column)
		}
		return Layout{Columns: l.Columns, Separator: header.Separator}, l.agrees(header.Columns)
	}
	for i, column := range header.Columns {
		if !slices.Contains(l.Columns, column) {
			header.Columns[i] = ""
		}
	}
	return header, checkColumns(header.Columns)
}

// agrees catches columns that are named in the wrong order.
func (l Layout) agrees(header []string) error {
	for i, column := range header {
		if named := slices.Index(l.Columns, column); column != "" && named >= 0 && named != i {
			return fmt.Errorf("the header has %s in column %d, but it is named as column %d", column, i+1, named+1)
		}
	}
	return nil
}

// hasWordsForValues reports whether the cells have other words wherever a number or an op belongs.
func (l Layout) hasWordsForValues(cells []string) bool {
	for i, column := range l.Columns {
		if column != "" && column != "key" && (isOp(cells[i]) || len(cells[i]) < 2 || strings.ContainsAny(cells[i], "0123456789")) {
			return false
		}
	}
	return countRead(l.Columns) > 1
}

// anyRequest reports whether one of the lines reads as a request. Where only the key is read nearly any
// line would, so it must fill every column.
func (l Layout) anyRequest(lines []line) bool {
	reader := newColumnReader(l)
	return slices.ContainsFunc(lines, func(each line) bool {
		if isComment(each.text) {
			return false
		}
		if reader.key < 0 || countRead(l.Columns) == 1 {
			cells, err := reader.cells(each.text)
			return err == nil && !slices.Contains(cells, "") || len(l.Columns) == 1
		}
		r, err := reader.read(each.text)
		return err == nil && r.key != ""
	})
}
