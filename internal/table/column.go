package table

import "math/bits"

// A Column names an attribute: a number that each entry has, and that is 0 until it is set. Attributes
// cost nothing in a segment where they are all 0.
type Column uint8

// Order is the one column that has a meaning to the table, and only if a Queue or a Heap uses it. The owner
// names the others.
const Order Column = 0

const columnCount = 6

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
	seg.columns[c][slot.at] = attr
}

func (t *Table) openColumn(seg *segment, c Column) {
	seg.present |= c.Set()
	if seg.allocated&c.Set() == 0 {
		seg.columns[c] = make([]int64, len(seg.buckets)*slots)
		seg.allocated |= c.Set()
		t.bytes += columnBytes(seg.places)
	}
}
