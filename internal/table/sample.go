package table

const (
	sampleSize = 14
	// sampleReach is how many buckets a sample searches before it settles for what it has, so that
	// a table with few candidates is not scanned.
	sampleReach = 64

	maxSample = 32 // over sampleSize + slots; a power of two spares the check of an index
)

// A Sample is a run of neighbouring candidates. It is valid until the next Insert, Remove or Trim.
type Sample struct {
	segment *segment
	len     int
	words   [maxSample]Word
	labels  [maxSample]Label
	ats     [maxSample]uint16
}

// Words returns the candidates' words, as they were when sampled.
func (s *Sample) Words() []Word { return s.words[:s.len] }

// Labels returns the candidates' labels.
func (s *Sample) Labels() []Label { return s.labels[:s.len] }

// Slot returns the slot of the i'th candidate.
func (s *Sample) Slot(i int) Slot {
	return Slot{s.segment, &s.segment.buckets[s.ats[i]/slots], uint32(s.ats[i]), s.words[i].place()}
}

// A Scope limits the choice of a victim. The zero Scope allows any candidate.
type Scope struct {
	Spare  Slot // not this entry
	within *segment
}

// Near returns the scope of the entries in the segment of the hash.
func (t *Table) Near(hash uint64) Scope { return Scope{within: t.segmentOf(hash)} }

// Newest returns the slot of the entry inserted last, if it is still there.
func (t *Table) Newest() Slot { return t.newest }

// Within is At for a Ref that may be out of date, and so lead to another entry or to none. It returns only
// a candidate within the scope.
func (t *Table) Within(scope Scope, r Ref) Slot {
	if r == 0 || int(r>>positionBits) > len(t.segments) {
		return Slot{}
	}
	seg, at := t.resolve(r)
	if seg == nil || at/slots >= uint(len(seg.buckets)) || seg.buckets[at/slots].fingerprint(at%slots) == 0 {
		return Slot{}
	}
	if slot := seg.slot(at/slots, at%slots); scope.Allows(slot) {
		return slot
	}
	return Slot{}
}

// Allows reports whether the slot has a candidate within the scope.
func (scope Scope) Allows(slot Slot) bool {
	return slot.segment != nil && (slot.bucket != scope.Spare.bucket || slot.at != scope.Spare.at) &&
		(scope.within == nil || slot.segment == scope.within) && slot.Candidate()
}

// Sample fills s with about 16 candidates within the scope. It leaves s empty only if there are none.
// Samples go round the table, so that every entry is seen equally often.
func (t *Table) Sample(s *Sample, scope Scope) {
	if spare := scope.Spare; spare.Found() {
		defer spare.SetWord(spare.Cell().Load())
		spare.SetWord(0)
	}
	if scope.within != nil {
		scope.within.sample(s)
		return
	}
	seg := t.segmentOf(uint64(t.hand) << 32)
	for first := seg; seg.candidates == 0; {
		t.hand = uint32(seg.end() >> 32)
		seg = t.segmentOf(seg.end())
		if seg == first {
			break
		}
	}
	wrapped := seg.sample(s)
	if wrapped {
		t.hand = uint32(seg.end() >> 32)
	}
}

// sample reports whether the segment's hand went past its last bucket.
func (s *segment) sample(into *Sample) (wrapped bool) {
	i, n, want := s.hand, 0, min(sampleSize, s.candidates)
	for searched := 0; n < want && (n == 0 || searched < sampleReach); searched++ {
		b := &s.buckets[i]
		for taken := b.taken(); taken != 0; taken = taken.rest() {
			j, to := taken.first(), uint(n)%maxSample
			word := b.cells[j].Load()
			into.words[to], into.labels[to], into.ats[to] = word, b.details[j].label(), uint16(i*slots+j)
			n += candidate(word)
		}
		i = s.next(i)
		wrapped = wrapped || i == 0
	}
	s.hand = i
	into.segment, into.len = s, n
	return wrapped
}
