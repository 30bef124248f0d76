package table

import (
	"math/bits"
	"sync/atomic"

	"github.com/defter/defter/internal/erased"
)

// A Column names an attribute: a number that each entry has, and that is 0 until it is set. Attributes
// cost nothing in a segment where they are all 0.
type Column uint8

// Order is the one column that has a meaning to the table, and only if a Queue or a Heap uses it. The owner
// names the others.
const Order Column = 0

const columnCount = 8

// Columns is a set of columns.
type Columns uint8

// Set returns the set that holds just the column.
func (c Column) Set() Columns { return 1 << c }

func (c Columns) first() Column { return Column(bits.TrailingZeros8(uint8(c))) }
func (c Columns) count() int64  { return int64(bits.OnesCount8(uint8(c))) }

// Columns returns those in which the entry may have an attribute that is not 0.
func (s Slot) Columns() Columns { return s.segment.present }

// Attr returns one of the entry's attributes.
func (s Slot) Attr(c Column) int64 {
	if s.segment.present&c.Set() == 0 {
		return 0
	}
	return s.segment.columns[c][s.at]
}

// SetAttr sets one of the entry's attributes.
func (t *Table) SetAttr(slot Slot, c Column, attr int64) {
	seg := slot.segment
	if seg.present&c.Set() == 0 {
		if attr == 0 {
			return
		}
		t.openColumn(seg, c)
	}
	seg.setAttr(c, slot.at, attr)
}

func (s *segment) setAttr(c Column, at uint32, attr int64) {
	switch to := &s.columns[c][at]; {
	case c.Set() != s.sharedColumn:
		*to = attr
	case *to != attr:
		atomic.StoreInt64(to, attr)
	}
}

// share lets readers find the shared column, if it is present.
func (s *segment) share() {
	if s.present&s.sharedColumn != 0 && s.shared.Load() == nil {
		s.shared.Store(&s.columns[s.sharedColumn.first()])
	}
}

// SharedAttr returns the key's attribute in the column of Config.Shared, or 0 if it is absent. It needs no lock, and so
// may be wrong about a key that is being written.
func (t *Table) SharedAttr(key erased.Key) int64 {
	seg := t.segmentOf(key.Hash)
	column := seg.shared.Load()
	if column == nil {
		return 0
	}
	slot := seg.find(key)
	if !slot.Found() {
		return 0
	}
	return atomic.LoadInt64(&(*column)[slot.at])
}

func (t *Table) openColumn(seg *segment, c Column) {
	seg.present |= c.Set()
	if seg.allocated&c.Set() == 0 {
		seg.columns[c] = make([]int64, len(seg.buckets)*slots)
		seg.allocated |= c.Set()
		t.bytes += columnBytes(seg.places)
	}
	seg.share()
}
