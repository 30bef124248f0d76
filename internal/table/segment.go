package table

import (
	"iter"
	"math/bits"

	"github.com/defter/defter/internal/words"
)

// groupBuckets is how many buckets share a due time.
const groupBuckets = 4

// A segment starts with a cache line for readers, which never changes. The owner's lock guards the rest.
type segment[K comparable, V any] struct {
	buckets []bucket
	records []record[pair[K, V]] // nil if items are boxed
	layout  words.Layout[record[pair[K, V]]]
	places  int

	boxed       []record[*pair[K, V]]
	boxedLayout words.Layout[record[*pair[K, V]]]
	ghosts      []Ghosts
	prefix      uint64 // the least hash that it covers

	depth   int      // how many top bits of their hash its items share
	free    []uint64 // a bit for each place
	dues    []int64  // for each group of buckets, no later than any of its items' due times
	id      uint32
	present Columns

	columns [columnCount][]int64
	_       [192 - 24*columnCount]byte

	// What every insert changes has a cache line to itself.
	len        int
	candidates int
	lastFreed  int   // an index in free
	hand       uint  // the bucket at which the next sample starts
	due        int64 // no later than any of dues
	_          [24]byte
}

func (s *segment[K, V]) full() bool { return s.len == s.places }

// home scales the hash to the number of buckets, which need not be a power of two.
func (s *segment[K, V]) home(hash uint64) uint {
	return uint(uint64(uint32(hash>>(directoryShift-32))) * uint64(len(s.buckets)) >> 32)
}

func (s *segment[K, V]) next(i uint) uint {
	if i+1 == uint(len(s.buckets)) {
		return 0
	}
	return i + 1
}

// end returns the first hash beyond the segment. It is 0 for the last segment.
func (s *segment[K, V]) end() uint64 { return (s.prefix | ^uint64(0)>>s.depth) + 1 }

// takePlace needs a free place. It prefers one near the last to be freed, which is likely to be in the
// processor's cache.
func (s *segment[K, V]) takePlace() uint32 {
	i := s.lastFreed
	for s.free[i] == 0 {
		i = (i + 1) % len(s.free)
	}
	place := i*64 + bits.TrailingZeros64(s.free[i])
	s.free[i] &= s.free[i] - 1
	s.lastFreed = i
	return uint32(place)
}

func (s *segment[K, V]) freePlace(place uint32) {
	s.release(place)
	s.lastFreed = int(place / 64)
	s.free[place/64] |= 1 << (place % 64)
}

// link gives a slot to the item in the place. Readers find the item once its fingerprint is there, so
// that is written last.
func (s *segment[K, V]) link(hash uint64, place uint32, word Word, label Label) Slot[K, V] {
	fp := fingerprint(hash)
	i, distance := s.home(hash), uint(0)
	for s.buckets[i].taken() == highBits {
		s.buckets[i].countPassing(fp, +1)
		i, distance = s.next(i), distance+1
	}
	b := &s.buckets[i]
	j := (b.taken() ^ highBits).first()
	b.details[j] = newDetail(hash, distance, label)
	b.cells[j].word.Store(uint32(word.under(place)))
	b.setFingerprint(j, fp)
	s.len++
	s.candidates += candidate(word)
	return Slot[K, V]{s, uint32(i*slots + j), place}
}

// unlink frees the slot. After it, a reader that is still copying the item will discard the copy.
func (s *segment[K, V]) unlink(slot Slot[K, V], home uint) {
	b := slot.bucket()
	fp := b.fingerprint(slot.index())
	b.setFingerprint(slot.index(), 0)
	b.sequence.Add(2)
	for rest := s.present; rest != 0; rest &= rest - 1 {
		s.columns[rest.first()][slot.at] = 0
	}
	s.len--
	s.candidates -= candidate(slot.Cell().Load())
	for i := home; i != uint(slot.at/slots); i = s.next(i) {
		s.buckets[i].countPassing(fp, -1)
	}
}

// slot returns the j'th slot of the i'th bucket, which must be taken.
func (s *segment[K, V]) slot(i, j uint) Slot[K, V] {
	return Slot[K, V]{s, uint32(i*slots + j), s.buckets[i].cells[j].Load().place()}
}

// each yields the slots of the items in a range of buckets. The loop's body may remove its item.
func (s *segment[K, V]) each(from, to int) iter.Seq[Slot[K, V]] {
	return func(yield func(Slot[K, V]) bool) {
		for i := from; i < to; i++ {
			for taken := s.buckets[i].taken(); taken != 0; taken = taken.rest() {
				if !yield(s.slot(uint(i), taken.first())) {
					return
				}
			}
		}
	}
}

func (s *segment[K, V]) all() iter.Seq[Slot[K, V]] { return s.each(0, len(s.buckets)) }
