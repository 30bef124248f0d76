package table

// Ghosts is a set of the words of entries that were evicted. A table that is configured for them has
// about two words for each entry, and forgets a segment's sets when it resizes that segment.
type Ghosts [ghostsPerSet]Word

const (
	ghostsPerSet  = 6
	setsPerBucket = 2
	ghostBytes    = 4 * ghostsPerSet * setsPerBucket // for each bucket
)

// GhostOf returns the word that stands for a hash among ghosts, with state and stamp 0.
func GhostOf(hash uint64) Word { return ghostWord(0, fingerprint(hash), moreHash(hash)) }

// The lowest bit of more chooses the set, so a ghost need not keep it, and has a mark in its place.
func ghostWord(w Word, fp, more uint8) Word { return w.under(uint32(fp)<<4|uint32(more)) &^ Mark }

// Mark is a bit of a ghost that is the policy's to use. It starts clear.
const Mark Word = 1 << topShift

// SameKey reports whether two ghosts may stand for the same key.
func (w Word) SameKey(other Word) bool { return w^other < 2*Mark }

func (s *segment) ghostSet(home uint, more uint8) *Ghosts {
	return &s.ghosts[home*setsPerBucket+uint(more%setsPerBucket)]
}

// Ghosts returns the set for the hash, or nil if its segment has none yet.
func (t *Table) Ghosts(hash uint64) *Ghosts {
	seg := t.segmentOf(hash)
	if seg.ghosts == nil {
		return nil
	}
	return seg.ghostSet(seg.home(hash), moreHash(hash))
}

// Ghost returns the ghost of the slot's entry, and the set in which it belongs.
func (t *Table) Ghost(slot Slot) (Word, *Ghosts) {
	seg := slot.segment
	if seg.ghosts == nil {
		seg.ghosts = make([]Ghosts, setsPerBucket*len(seg.buckets))
	}
	more, home := slot.detail().moreHash(), uint(slot.at/slots)
	if slot.detail().distance() != 0 {
		home = t.homeOf(slot)
	}
	return ghostWord(slot.Cell().Load(), slot.bucket.fingerprint(slot.index()), more), seg.ghostSet(home, more)
}
