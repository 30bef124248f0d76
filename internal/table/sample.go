package table

const (
	sampleSize = 16
	// sampleReach is how many buckets a sample searches before it settles for what it has, so that
	// a table with few candidates is not scanned.
	sampleReach = 64

	// MaxSample bounds the length of a Sample.
	MaxSample = sampleSize + slots
)

// The hand is where the next sample starts. It goes round the table, so that every item is seen
// equally often.
type hand struct {
	top    uint32 // of a hash, which names the segment
	bucket uint32
}

func (h hand) hash() uint64 { return uint64(h.top) << 32 }

func handAt(hash uint64) hand { return hand{top: uint32(hash >> 32)} }

// A Sample is a run of neighbouring candidates: items that are not in state 0. It is valid until
// the next Insert or Remove.
type Sample[K comparable, V any] struct {
	segment *segment[K, V]
	len     int
	words   [MaxSample]Word
	places  [MaxSample]uint32
}

// Words returns the candidates' words, as they were when sampled.
func (s *Sample[K, V]) Words() []Word { return s.words[:s.len] }

// Slot returns the slot of the i'th candidate.
func (s *Sample[K, V]) Slot(i int) Slot[K, V] {
	return place[K, V]{s.segment, uint(s.places[i])}.slot()
}

// Sample fills s with about 16 candidates other than spare. It leaves s empty only if there are none.
func (t *Table[K, V]) Sample(s *Sample[K, V], spare *Item[K, V]) {
	if spare != nil {
		_, slot := t.Find(t.Config.Hash(spare.Key), spare.Key)
		defer slot.Mark(slot.Cell().Load())
		slot.Mark(0)
	}
	s.len = 0
	seg := t.segmentOf(t.hand.hash())
	if seg == nil {
		return
	}
	for first := seg; seg.candidates == 0; {
		t.hand = handAt(seg.after(t.hand.hash()))
		if seg = t.segmentOf(t.hand.hash()); seg == first {
			return
		}
	}

	i := uint(t.hand.bucket)
	if i >= uint(len(seg.buckets)) {
		i = 0
	}
	n, want, wrapped := 0, min(sampleSize, seg.candidates), false
	for searched := 0; n < want && (n == 0 || searched < sampleReach); searched++ {
		b := &seg.buckets[i]
		for j := range uint(slots) {
			word := b.cells[j].Load()
			s.words[n], s.places[n] = word, uint32(i<<3|j)
			n += candidate(word)
		}
		i = seg.next(i)
		wrapped = wrapped || i == 0
	}
	s.segment, s.len = seg, n

	t.hand.bucket = uint32(i)
	if wrapped && seg.depth > 0 {
		t.hand = handAt(seg.after(t.hand.hash()))
	}
}

// Newest returns the slot of the item inserted last, if it is still there and is a candidate.
func (t *Table[K, V]) Newest() (Slot[K, V], bool) {
	if t.newest.segment == nil {
		return Slot[K, V]{}, false
	}
	slot := t.newest.slot()
	return slot, slot.cell.Load().State() != 0
}
