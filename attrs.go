package defter

import (
	"math"
	"time"

	"github.com/defter/defter/internal/reuse"
	"github.com/defter/defter/internal/table"
)

// attrs are all that the cache keeps of an entry beside its key and value: its Options, with their
// defaults applied and their jitter drawn. Times are readings of the cache's clock.
//
// The table holds them in parts, so that what few entries need costs the others nothing. The deadline
// lies beside the value, the flags in the slot's label, the other numbers in columns, and the tags in
// the shard's index.
type attrs struct {
	deadline     int64
	ttl          time.Duration // its own, or the period by which it slides; 0 stands for Config.TTL
	notAfter     int64         // 0: none
	reloadAt     int64         // see reloadTime
	refreshAfter time.Duration // its own, or 0
	weight       int64         // from Options, or 0
	bytes        int64         // that its key and value point to, in a cache that counts them; or its weight
	cost         time.Duration // of a miss; 0: typical
	ownLife      bool          // its TTL or deadline was chosen for it, and is not from Config.TTL
	sliding      bool
	pinned       bool
	tags         []string // normalized
}

// The columns, after table.Order.
const (
	bytesColumn table.Column = iota + 1
	ttlColumn
	notAfterColumn
	reloadColumn
	costColumn
	refreshColumn
	weightColumn
)

// A label holds a reuse.Penalty, and these.
const (
	pinnedFlag table.Label = (reuse.MaxPenalty + 1) << iota
	taggedFlag
)

// fixedColumns returns the columns that every segment has from the start.
func (st *storage) fixedColumns() (columns table.Columns) {
	if st.byRecency || st.cfg.policy == VolatileTTL {
		columns |= table.Order.Set()
	}
	if st.countsHeap() {
		// Touch and a failed reload have no way to say that there was no room for a column.
		columns |= bytesColumn.Set() | ttlColumn.Set()
		if st.reloadsInBackground() {
			columns |= reloadColumn.Set()
		}
	}
	return columns
}

// optionalColumns returns those that the entry needs and that may not be there, if bytes are counted.
func (a *attrs) optionalColumns() (columns table.Columns) {
	if a.notAfter != 0 {
		columns |= notAfterColumn.Set()
	}
	if a.cost != 0 {
		columns |= costColumn.Set()
	}
	if a.refreshAfter != 0 {
		columns |= refreshColumn.Set() | reloadColumn.Set()
	}
	if a.weight != 0 {
		columns |= weightColumn.Set()
	}
	return columns
}

// isBare reports whether the entry has nothing for its label or the columns.
func (a *attrs) isBare() bool {
	return int64(a.ttl|a.cost|a.refreshAfter)|a.bytes|a.weight|a.notAfter|a.reloadAt == 0 && !a.pinned && !a.ownLife && len(a.tags) == 0
}

func (a *attrs) flags() (label table.Label) {
	if a.pinned {
		label |= pinnedFlag
	}
	if len(a.tags) > 0 {
		label |= taggedFlag
	}
	return label
}

// storedTTL packs ttl and ownLife for one column. It is 0 for most entries, and negative for a period
// that is not the entry's own.
func (a *attrs) storedTTL() int64 {
	switch {
	case !a.ownLife:
		return -int64(a.ttl)
	case a.ttl == 0:
		return exactDeadline
	}
	return int64(a.ttl)
}

// exactDeadline is the storedTTL of an entry with an ExpiresAt.
const exactDeadline = math.MinInt64

// unpackTTL is the inverse of storedTTL.
func unpackTTL(stored int64) (ttl time.Duration, ownLife bool) {
	if stored == exactDeadline {
		return 0, true
	}
	return time.Duration(stored).Abs(), stored > 0
}

// storedDeadline is negative for a sliding entry. That looks like a deadline that has passed, so the one test
// that finds an entry live also finds that a hit has nothing more to do.
func storedDeadline(deadline int64, sliding bool) int64 {
	if sliding {
		return ^deadline
	}
	return deadline
}

func deadlineOf(slot table.Slot) int64 {
	stored := slot.Deadline()
	return max(stored, ^stored)
}

func isSliding(slot table.Slot) bool { return slot.Deadline() < 0 }
func isPinned(slot table.Slot) bool  { return slot.Label()&pinnedFlag != 0 }
func isTagged(slot table.Slot) bool  { return slot.Label()&taggedFlag != 0 }

// hasColumns reports whether the entry may have attrs in columns.
func hasColumns(slot table.Slot) bool { return slot.Columns()&^table.Order.Set() != 0 }
