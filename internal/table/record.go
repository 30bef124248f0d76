package table

import (
	"github.com/defter/defter/internal/heapsize"
	"github.com/defter/defter/internal/words"
)

// A record is what lies in a place: a deadline, and a pair or a pointer to one.
type record[P any] struct {
	deadline int64
	pair     P
}

// The value comes first because Go pads a struct that ends in an empty field.
type pair[K comparable, V any] struct {
	value V
	key   K
}

// maxInline is the size of the largest pair that lies in its record. A larger one is boxed: it has an
// allocation of its own and never changes, which by then is cheaper than an atomic store for each word.
const maxInline = 120

// isBoxed is a constant in compiled code.
func isBoxed[K comparable, V any]() bool { return words.Size[pair[K, V]]() > maxInline }

// A shape is what the table needs to know of the types of its items.
type shape[K comparable, V any] struct {
	layout       words.Layout[record[pair[K, V]]]
	boxedLayout  words.Layout[record[*pair[K, V]]]
	recordBytes  int64
	boxBytes     int64 // 0 unless items are boxed
	maxItemBytes int64
	pointers     bool // in a record

	borrowed [maxTextBytes]byte // where BorrowKey puts a key together; guarded by the owner's lock
}

func shapeOf[K comparable, V any]() *shape[K, V] {
	if isBoxed[K, V]() {
		return &shape[K, V]{
			boxedLayout: words.LayoutOf[record[*pair[K, V]]](),
			recordBytes: int64(words.Size[record[*pair[K, V]]]()),
			boxBytes:    heapsize.Of[pair[K, V]](),
			pointers:    true,
		}
	}
	layout := words.LayoutOf[record[pair[K, V]]]()
	return &shape[K, V]{layout: layout, recordBytes: int64(words.Size[record[pair[K, V]]]()), pointers: layout != 0}
}

func (s *segment[K, V]) pair(place uint32) *pair[K, V] {
	if isBoxed[K, V]() {
		return s.boxed[place].pair
	}
	return &s.records[place].pair
}

func (s *segment[K, V]) deadline(place uint32) int64 {
	if isBoxed[K, V]() {
		return s.boxed[place].deadline
	}
	return s.records[place].deadline
}

// load is for a reader, so the place may be free or change meanwhile.
func (s *segment[K, V]) load(r *record[pair[K, V]], place uint32) {
	if !isBoxed[K, V]() {
		s.layout.Load(r, &s.records[place])
		return
	}
	var boxed record[*pair[K, V]]
	s.boxedLayout.Load(&boxed, &s.boxed[place])
	if boxed.pair != nil {
		r.deadline, r.pair = boxed.deadline, *boxed.pair
	}
}

func (s *segment[K, V]) store(place uint32, key K, value V, deadline int64) {
	if s.takesText(key) {
		s.texts.store(place, words.ToString(key))
		key = words.FromString[K](standIn(words.ToString(key)))
	}
	if isBoxed[K, V]() {
		s.boxedLayout.Store(&s.boxed[place], &record[*pair[K, V]]{deadline, &pair[K, V]{value, key}})
	} else {
		var r record[pair[K, V]]
		r.deadline, r.pair.value, r.pair.key = deadline, value, key
		s.layout.Store(&s.records[place], &r)
	}
}

func (s *segment[K, V]) storeDeadline(place uint32, deadline int64) {
	if isBoxed[K, V]() {
		words.StoreInt64(&s.boxed[place].deadline, deadline)
	} else {
		words.StoreInt64(&s.records[place].deadline, deadline)
	}
}

func (s *segment[K, V]) release(place uint32) {
	if isBoxed[K, V]() {
		s.boxedLayout.Release(&s.boxed[place])
	} else {
		s.layout.Release(&s.records[place])
	}
}

// copyRecord is for a segment that no reader can reach yet.
func (s *segment[K, V]) copyRecord(place uint32, from Slot[K, V]) {
	if s.texts.width() != from.segment.texts.width() {
		s.store(place, from.Key(), from.Value(), from.Deadline())
		return
	}
	if width := s.texts.width(); width != 0 {
		copy(s.texts.row(place)[:width], from.segment.texts.row(from.place)[:])
	}
	if isBoxed[K, V]() {
		s.boxed[place] = from.segment.boxed[from.place]
	} else {
		s.records[place] = from.segment.records[from.place]
	}
}
