package dashboard

import (
	"cmp"
	"slices"
	"strings"
)

const maxGroups = 128

// tally finds the most frequent names among any number, with maxGroups counters (Misra and
// Gries, 1982). When they are all taken, a new name cancels one occurrence of each. So a count
// is never too high, and too low by at most total/(maxGroups+1).
type tally struct {
	// The counters are pointers because assigning to a map's element also replaces its key,
	// and the caller's string may be a slice of a much larger one.
	counts map[string]*uint64
	total  uint64
	lossy  bool
}

func (t *tally) add(name string) {
	t.total++
	switch n := t.counts[name]; {
	case n != nil:
		*n++
	case len(t.counts) < maxGroups:
		*t.counter(strings.Clone(name))++
	default:
		t.lossy = true
		for name, n := range t.counts {
			if *n--; *n == 0 {
				delete(t.counts, name)
			}
		}
	}
}

// merge adds other's counts, with no limit on their number.
func (t *tally) merge(other tally) {
	t.total += other.total
	t.lossy = t.lossy || other.lossy
	for name, n := range other.counts {
		*t.counter(name) += *n
	}
}

func (t *tally) counter(name string) *uint64 {
	if t.counts == nil {
		t.counts = map[string]*uint64{}
	}
	if t.counts[name] == nil {
		t.counts[name] = new(uint64)
	}
	return t.counts[name]
}

func (t *tally) top(n int) []group {
	groups := make([]group, 0, len(t.counts))
	for name, count := range t.counts {
		groups = append(groups, group{legible(name), *count})
	}
	slices.SortFunc(groups, func(a, b group) int {
		return cmp.Or(cmp.Compare(b.Misses, a.Misses), cmp.Compare(a.Name, b.Name))
	})
	return groups[:min(len(groups), n)]
}
