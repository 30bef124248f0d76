package table

import (
	"sync/atomic"

	"github.com/defter/defter/internal/erased"
)

// A Slot leads to an entry. It is valid until the next Insert or Trim. The zero Slot leads to none.
type Slot struct {
	segment *segment
	bucket  *bucket
	at      uint32 // among all the slots of the segment
	place   uint32
}

// Found reports whether the slot leads to an entry.
func (s Slot) Found() bool { return s.segment != nil }

func (s Slot) index() uint    { return uint(s.at % slots) }
func (s Slot) detail() detail { return s.bucket.details[s.index()] }

func (s Slot) row() erased.Row { return s.segment.rows.At(s.place) }

// Value returns the entry's value where it lies. The caller must not change it.
func (s Slot) Value() erased.Ptr { return s.segment.rows.Value(s.row()) }

// CopyValue assigns the entry's value to a variable.
func (s Slot) CopyValue(to erased.Ptr) { s.segment.rows.LoadValue(s.row(), to) }

// CopyKey assigns the entry's key to a variable. For a text, it allocates.
func (s Slot) CopyKey(to erased.Ptr) { s.segment.rows.CopyKey(s.row(), to) }

// KeyHash returns the hash of the entry's key.
func (s Slot) KeyHash() uint64 { return s.segment.rows.Hash(s.row()) }

// IsText reports whether the entry's key is a string that lies in its row.
func (s Slot) IsText() bool { return s.segment.rows.IsText(s.row()) }

// BorrowKey returns the entry's key as erased.Scratch does.
func (s Slot) BorrowKey(scratch *erased.Scratch) erased.Key {
	return scratch.Borrow(&s.segment.rows.RowType, s.row())
}

// Deadline returns the entry's deadline, to which the table gives no meaning.
func (s Slot) Deadline() int64 { return s.segment.rows.At(s.place).Deadline() }

// Cell returns the cell of the entry's word.
func (s Slot) Cell() *Cell { return &s.bucket.cells[s.index()] }

// Candidate reports whether the entry may be evicted: whether its state is not 0.
func (s Slot) Candidate() bool { return s.Cell().Load().State() != 0 }

// Label returns the entry's label.
func (s Slot) Label() Label { return s.detail().label() }

// SetLabel changes the entry's label.
func (s Slot) SetLabel(label Label) {
	d := &s.bucket.details[s.index()]
	*d = *d>>labelBits<<labelBits | detail(label)
}

// SetWord sets the entry's state and stamp to those of the word.
func (s Slot) SetWord(word Word) {
	old := Word(atomic.SwapUint32(&s.Cell().word, uint32(word.under(s.place))))
	s.segment.candidates += candidate(word) - candidate(old)
}

// Overwrite changes the entry's value and deadline. It keeps the stored key, which is equal to the
// caller's, but points to memory that readers have in their processor caches.
func (s Slot) Overwrite(value erased.Ptr, deadline int64) {
	b, row := s.bucket, s.segment.rows.At(s.place)
	b.sequence.Add(1)
	row.SetDeadline(deadline)
	s.segment.rows.SetValue(row, value)
	b.sequence.Add(1)
}

// IsBare reports whether the entry has no label, and its segment no attributes but for Order.
func (s Slot) IsBare() bool {
	return s.bucket.details[s.at%slots]%(1<<labelBits) == 0 && s.segment.present <= 1<<Order
}

// SetDeadline changes the entry's deadline alone. That is one word, so no reader can get half of it.
func (s Slot) SetDeadline(deadline int64) { s.row().SetDeadline(deadline) }
