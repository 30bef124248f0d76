package table

import (
	"iter"
	"sync/atomic"

	"github.com/defter/defter/internal/erased"
)

// groupBuckets is how many buckets share a due time.
const groupBuckets = 4

// A segment starts with what readers need, which never changes. The owner's lock guards the rest.
type segment struct {
	tick    *atomic.Uint32 // its table's
	buckets []bucket
	rows    erased.Rows
	places  int
	shared  atomic.Pointer[[]int64] // the column of Config.Shared, once it is present

	ghosts       []Ghosts
	prefix       uint64  // the least hash that it covers
	dues         []int64 // for each group of buckets, no later than any of its entries' due times
	depth        int     // how many top bits of their hash its entries share
	id           uint32
	allocated    Columns
	present      Columns // those that have held an attribute
	sharedColumn Columns
	columns      [columnCount][]int64
	mapping      []byte // of its arrays, if they are off the heap

	// What every insert changes comes last, far from what readers need.
	len        int
	leastLen   int // with fewer entries it is sparse
	candidates int
	freed      uint32 // the place that was freed last, or noPlace; its deadline names the one before
	unused     uint32 // the first of the places that were never taken
	hand       uint   // the bucket at which the next sample starts
	due        int64  // no later than any of dues
}

const noPlace = maxPlaces

func (s *segment) full() bool { return s.len == s.places }

// home scales the hash to the number of buckets, which need not be a power of two.
func (s *segment) home(hash uint64) uint {
	return uint(uint64(uint32(hash>>(directoryShift-32))) * uint64(len(s.buckets)) >> 32)
}

func (s *segment) next(i uint) uint {
	if i+1 == uint(len(s.buckets)) {
		return 0
	}
	return i + 1
}

// end returns the first hash beyond the segment. It is 0 for the last segment.
func (s *segment) end() uint64 { return (s.prefix | ^uint64(0)>>s.depth) + 1 }

// takePlace needs a free place. It prefers the last to be freed, which is likely to be in the processor's
// cache.
func (s *segment) takePlace() (place uint32) {
	if s.freed == noPlace {
		s.unused++
		return s.unused - 1
	}
	place = s.freed
	s.freed = uint32(s.rows.At(place).Deadline())
	return place
}

// link gives a slot to the entry in the place. Readers find the entry once its fingerprint is there, so
// that is written last.
func (s *segment) link(hash uint64, place uint32, word Word) Slot {
	i, distance := s.home(hash), uint(0)
	b := &s.buckets[i]
	free := b.free()
	for free == 0 {
		atomic.StoreUint32(&b.overflow, b.countedPassing(fingerprint(hash), +1))
		i, distance = s.next(i), distance+1
		b = &s.buckets[i]
		free = b.free()
	}
	j := free.first()
	b.details[j] = newDetail(hash, distance, 0)
	atomic.StoreUint32(&b.cells[j].word, uint32(word.under(place)))
	atomic.StoreUint64(&b.fingerprints, b.fingerprints|spreadFingerprints[uint8(hash>>shardBits)]&(0xff<<(8*j)))
	s.len++
	s.candidates += candidate(word)
	return Slot{s, b, uint32(i*slots + j), place}
}

// adopt copies an entry into a segment that no reader can reach yet, and links it.
func (s *segment) adopt(from Slot, hash uint64) Slot {
	fp := fingerprint(hash)
	i, distance := s.home(hash), uint(0)
	for b := &s.buckets[i]; b.free() == 0; b = &s.buckets[i] {
		b.overflow = b.countedPassing(fp, +1)
		i, distance = s.next(i), distance+1
	}
	b, word, place := &s.buckets[i], from.Cell().Load(), s.takePlace()
	j := b.free().first()
	b.details[j] = newDetail(hash, distance, from.Label())
	b.cells[j].word = uint32(word.under(place))
	b.fingerprints |= uint64(fp) << (8 * j)
	s.rows.Copy(s.rows.At(place), &from.segment.rows.RowType, from.row())
	s.len++
	s.candidates += candidate(word)
	return Slot{s, b, uint32(i*slots + j), place}
}

// slot returns the j'th slot of the i'th bucket, which must be taken.
func (s *segment) slot(i, j uint) Slot {
	b := &s.buckets[i]
	return Slot{s, b, uint32(i*slots + j), b.cells[j%slots].Load().place()}
}

// each yields the slots of the entries in a range of buckets.
func (s *segment) each(from, to int) iter.Seq[Slot] {
	return func(yield func(Slot) bool) {
		for i := from; i < to; i++ {
			for taken := s.buckets[i].taken(); taken != 0; taken = taken.rest() {
				if !yield(s.slot(uint(i), taken.first())) {
					return
				}
			}
		}
	}
}

func (s *segment) all() iter.Seq[Slot] { return s.each(0, len(s.buckets)) }
