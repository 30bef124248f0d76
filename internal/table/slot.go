package table

import (
	"sync/atomic"

	"github.com/defter/defter/internal/words"
)

// A Slot leads to an item. It is valid until the next Insert or Trim. The zero Slot leads to none.
type Slot[K comparable, V any] struct {
	segment *segment[K, V]
	at      uint32 // among all the slots of the segment
	place   uint32
}

// Found reports whether the slot leads to an item.
func (s Slot[K, V]) Found() bool { return s.segment != nil }

func (s Slot[K, V]) bucket() *bucket { return &s.segment.buckets[s.at/slots] }
func (s Slot[K, V]) index() uint     { return uint(s.at % slots) }
func (s Slot[K, V]) detail() detail  { return s.bucket().details[s.index()] }

// Value returns the item's value.
func (s Slot[K, V]) Value() V { return s.segment.pair(s.place).value }

// Deadline returns the item's deadline, to which the table gives no meaning.
func (s Slot[K, V]) Deadline() int64 { return s.segment.deadline(s.place) }

// Cell returns the cell of the item's word.
func (s Slot[K, V]) Cell() *Cell { return &s.bucket().cells[s.index()] }

// Candidate reports whether the item may be evicted: whether its state is not 0.
func (s Slot[K, V]) Candidate() bool { return s.Cell().Load().State() != 0 }

// Label returns the item's label.
func (s Slot[K, V]) Label() Label { return s.detail().label() }

// SetLabel changes the item's label.
func (s Slot[K, V]) SetLabel(label Label) {
	d := &s.bucket().details[s.index()]
	*d = *d>>labelBits<<labelBits | detail(label)
}

// SetWord sets the item's state and stamp to those of the word.
func (s Slot[K, V]) SetWord(word Word) {
	old := Word(atomic.SwapUint32(&s.Cell().word, uint32(word.under(s.place))))
	s.segment.candidates += candidate(word) - candidate(old)
}

// Overwrite changes the item's value and deadline. It keeps the stored key, which is equal to the
// caller's, but points to memory that readers have in their processor caches.
func (s Slot[K, V]) Overwrite(value V, deadline int64) {
	b := s.bucket()
	if isBoxed[K, V]() {
		boxed := record[*pair[K, V]]{deadline, &pair[K, V]{value, s.segment.pair(s.place).key}}
		b.sequence.Add(1)
		s.segment.boxedLayout.Store(&s.segment.boxed[s.place], &boxed)
		b.sequence.Add(1)
		return
	}
	to := &s.segment.records[s.place]
	var r record[pair[K, V]]
	r.deadline, r.pair.value, r.pair.key = deadline, value, to.pair.key // the key may share the value's last word
	b.sequence.Add(1)
	s.segment.layout.StoreStart(to, &r, words.Size[record[V]]())
	b.sequence.Add(1)
}

// SetDeadline changes the item's deadline alone.
func (s Slot[K, V]) SetDeadline(deadline int64) {
	b := s.bucket()
	b.sequence.Add(1)
	s.segment.storeDeadline(s.place, deadline)
	b.sequence.Add(1)
}
