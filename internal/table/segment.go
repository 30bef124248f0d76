package table

import "iter"

const (
	groupBuckets = 4 // buckets that share a due time

	// Items per bucket.
	growAt      = 4
	shrinkBelow = 2
	shrinkTo    = 3
)

// A segment is two cache lines: one that readers load, and one that writers change.
//
// The allocator's header shifts a bucket array of this size by 8 bytes, which moves each bucket's
// last item pointer to the next cache line. That slot is the last to be filled.
type segment[K comparable, V any] struct {
	buckets []bucket[K, V]
	ghosts  []Ghosts
	depth   int // how many top bits of their hash its items share
	_       [8]byte

	len        int
	candidates int     // items not in state 0
	due        int64   // no later than any of dues
	dues       []int64 // per group of buckets: no later than any of its items' due times
	_          [16]byte
}

func newSegment[K comparable, V any](buckets, depth int) *segment[K, V] {
	seg := &segment[K, V]{
		buckets: make([]bucket[K, V], buckets),
		depth:   depth,
		due:     Never,
		dues:    make([]int64, groups(buckets)),
	}
	for i := range seg.dues {
		seg.dues[i] = Never
	}
	return seg
}

func groups(buckets int) int { return (buckets + groupBuckets - 1) / groupBuckets }

// candidate returns 1 if the word's item may be sampled, and otherwise 0.
func candidate(w Word) int { return int(w.State()+States-1) >> stateBits }

func (s *segment[K, V]) full() bool   { return s.len >= growAt*len(s.buckets) }
func (s *segment[K, V]) sparse() bool { return s.len < shrinkBelow*len(s.buckets) }

// home scales the hash to the number of buckets, which need not be a power of two.
func (s *segment[K, V]) home(hash uint64) uint {
	return uint(uint64(uint32(hash>>(directoryShift-32))) * uint64(len(s.buckets)) >> 32)
}

func (s *segment[K, V]) next(i uint) uint {
	if i++; i == uint(len(s.buckets)) {
		return 0
	}
	return i
}

// after returns the first hash beyond the segment, which covers hash. It is 0 for the last segment.
func (s *segment[K, V]) after(hash uint64) uint64 { return (hash | ^uint64(0)>>s.depth) + 1 }

// insert needs a free slot. It lays the trail of overflow counts before it publishes the item.
func (s *segment[K, V]) insert(hash uint64, item *Item[K, V], word Word, due int64) place[K, V] {
	for i := s.home(hash); ; i = s.next(i) {
		b := &s.buckets[i]
		for j := range uint(slots) {
			if b.items[j].Load() != nil {
				continue
			}
			b.items[j].Store(item)
			b.cells[j].word.Store(uint32(word))
			s.len++
			s.candidates += candidate(word)
			s.hasten(i, due)
			return place[K, V]{s, i<<3 | j}
		}
		if counts := b.overflow.Load(); counts>>lane(hash)&15 != 15 {
			b.overflow.Store(counts + 1<<lane(hash))
		}
	}
}

func (s *segment[K, V]) remove(hash uint64, slot Slot[K, V]) {
	s.candidates -= candidate(Word(slot.Cell().word.Swap(0)))
	slot.Replace(nil)
	s.len--
	for i := s.home(hash); i != slot.at>>3; i = s.next(i) {
		b := &s.buckets[i]
		if counts := b.overflow.Load(); counts>>lane(hash)&15 != 15 {
			b.overflow.Store(counts - 1<<lane(hash))
		}
	}
}

// itemsOf yields the items in buckets, with their words.
func itemsOf[K comparable, V any](buckets []bucket[K, V]) iter.Seq2[*Item[K, V], Word] {
	return func(yield func(*Item[K, V], Word) bool) {
		for i := range buckets {
			b := &buckets[i]
			for j := range slots {
				if item := b.items[j].Load(); item != nil && !yield(item, b.cells[j].Load()) {
					return
				}
			}
		}
	}
}
