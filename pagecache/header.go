package pagecache

import (
	"iter"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// An edit is what a handler did to one header field. Pages store edits and not whole headers,
// because what outer middleware had set, such as a request ID, belongs to one visitor.
type edit struct {
	name   string
	values []string
	op     editOp
}

type editOp uint8

const (
	opSet editOp = iota
	opAdd
	opInclude // adds the values that are missing
	opDelete
)

var (
	// listFields keep what outer middleware sets for a later visitor, though it set none for the first.
	listFields = []string{"Link", "Cache-Status"}
	// unstoredFields describe one connection (RFC 9111, 3.1), or are worked out for each response.
	unstoredFields = []string{
		"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
		"Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization", "Age", "Content-Length",
	}
)

// editsBetween returns the edits that turned before into after.
func editsBetween(before, after http.Header) (edits []edit) {
	for name, values := range after {
		if name == "Vary" { // it is no visitor's secret, and caches further out need all of it
			edits = append(edits, edit{name, cloneStrings(values), opInclude})
			continue
		}
		old, existed := before[name]
		if existed && slices.Equal(old, values) {
			continue
		}
		own := slices.DeleteFunc(cloneStrings(values), func(v string) bool { return slices.Contains(old, v) })
		op := opSet
		if keptOld := len(values)-len(own) >= len(old); keptOld && (len(old) > 0 || slices.Contains(listFields, name)) {
			op = opAdd
		}
		edits = append(edits, edit{name, own, op})
	}
	for name := range before {
		if _, kept := after[name]; !kept {
			edits = append(edits, edit{name: name, op: opDelete})
		}
	}
	return edits
}

// storedEdits is editsBetween, less the fields that a cache does not keep.
func storedEdits(before, after http.Header) []edit {
	unstored := slices.Clone(unstoredFields)
	for name := range members(after["Connection"], ",") {
		unstored = append(unstored, http.CanonicalHeaderKey(name))
	}
	return slices.Clone(without(editsBetween(before, after), unstored...))
}

// without removes the edits to the named fields, in place.
func without(edits []edit, names ...string) []edit {
	return slices.DeleteFunc(edits, func(e edit) bool { return slices.Contains(names, e.name) })
}

// apply makes the edits to h. It copies the values, since whoever owns h may write to them.
func apply(edits []edit, h http.Header) {
	copies := make([]string, 0, len(edits))
	for _, e := range edits {
		switch e.op {
		case opSet:
			start := len(copies)
			copies = append(copies, e.values...)
			h[e.name] = slices.Clip(copies[start:])
		case opAdd:
			h[e.name] = slices.Concat(h[e.name], e.values)
		case opInclude:
			for _, v := range e.values {
				if !slices.Contains(h[e.name], v) {
					h[e.name] = append(slices.Clip(h[e.name]), v)
				}
			}
		case opDelete:
			delete(h, e.name)
		}
	}
}

// canonical returns a copy of h in which a field written as h["set-cookie"] cannot be overlooked.
func canonical(h http.Header) http.Header {
	c := make(http.Header, len(h))
	for name, values := range h {
		name = http.CanonicalHeaderKey(name)
		c[name] = append(c[name], values...)
	}
	return c
}

// reset makes h hold what from holds.
func reset(h, from http.Header) {
	clear(h)
	maps.Copy(h, from.Clone())
}

func hasAny(h http.Header, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return len(h[name]) > 0 })
}

// members yields the non-empty members of a list field, split at separators outside quotes.
func members(lines []string, separators string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, rest := range lines {
			for rest != "" {
				end := memberEnd(rest, separators)
				if member := strings.TrimSpace(rest[:end]); member != "" && !yield(member) {
					return
				}
				rest = rest[min(end+1, len(rest)):]
			}
		}
	}
}

func memberEnd(s, separators string) int {
	quoted := false
	for i := 0; i < len(s); i++ {
		switch {
		case s[i] == '"':
			quoted = !quoted
		case quoted && s[i] == '\\':
			i++
		case !quoted && strings.IndexByte(separators, s[i]) >= 0:
			return i
		}
	}
	return len(s)
}

// cloneStrings copies deeply, so that a short value does not keep alive what it was cut from.
func cloneStrings(values []string) []string {
	clones := make([]string, len(values))
	for i, v := range values {
		clones[i] = strings.Clone(v)
	}
	return clones
}

// declaredLength returns Content-Length, or -1.
func declaredLength(h http.Header) int64 {
	n, err := strconv.ParseInt(h.Get("Content-Length"), 10, 64)
	if err != nil {
		return -1
	}
	return n
}

// trailersIn returns the trailers that a handler has set without announcing them.
func trailersIn(h http.Header) http.Header {
	trailers := http.Header{}
	for name, values := range h {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			trailers[name] = values
		}
	}
	return trailers
}
