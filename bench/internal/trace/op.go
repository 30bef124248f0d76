package trace

import (
	"fmt"
	"strconv"
	"strings"
)

// An Op is what a request does to its key.
type Op uint8

// The ops. Only a Get is a lookup.
const (
	Get Op = iota
	Set
	Delete
)

// ops has the spellings of Twitter's traces, which are Memcached's, those of Meta's, and a few plain words.
// A write with a condition counts as a Set, since a log does not say whether it was met.
var ops = map[string]Op{
	"get": Get, "gets": Get, "get_lease": Get, "read": Get,
	"set": Set, "add": Set, "replace": Set, "cas": Set, "append": Set, "prepend": Set, "incr": Set, "decr": Set,
	"set_lease": Set, "put": Set, "write": Set,
	"delete": Delete, "del": Delete,
}

func parseOp(text string) (Op, error) {
	op, ok := ops[strings.ToLower(text)]
	if !ok {
		return 0, fmt.Errorf("the op %.40q is not one such as get, set or delete", text)
	}
	return op, nil
}

// maxOpCount keeps a short line from asking for gigabytes.
const maxOpCount = 1_000_000

func parseOpCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > maxOpCount {
		return 0, fmt.Errorf("the op_count %.40q is not a whole number from 0 to %d", text, maxOpCount)
	}
	return n, nil
}

// Lookups counts the requests that can hit.
func (t Trace) Lookups() int {
	n := len(t.Requests)
	for _, op := range t.Ops {
		if op != Get {
			n--
		}
	}
	return n
}
