package defter

import (
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/tags"
)

// deletesPerHold, of each kind of entry, keeps a hold of the lock so short that those who wait seldom go to sleep.
const deletesPerHold = 4

func (e *engine) invalidateTags(names []string) {
	// The log comes first. A load that stores later reads it, and one that stores sooner is found below.
	e.tagLog.Append(names)
	m := e.newMutation()
	for _, name := range names {
		m.deleteTagged(name)
	}
	m.finish()
}

// deleteTagged deletes, oldest first, as many entries as had the tag when it came to their shard. So it
// ends even while others add more. Values and negative entries go in the same hold of the lock, since a
// key may pass from one kind to the other.
func (m *mutation) deleteTagged(name string) {
	m.inPieces(func(s *shard, left uint64) uint64 {
		values, negatives := int(left>>32), int(uint32(left))
		if left == 0 {
			values, negatives = s.tags.Count(name), s.negativeTagsLocked().Count(name)
		}
		negatives = m.deleteOldestLocked(s, s.negativeTagsLocked(), name, negatives)
		values = m.deleteOldestLocked(s, s.tags, name, values)
		return uint64(values)<<32 | uint64(negatives)
	})
}

// deleteOldestLocked deletes some of the n oldest keys with the tag, and returns how many are left.
func (m *mutation) deleteOldestLocked(s *shard, index *tags.Index, name string, n int) (left int) {
	for range min(n, deletesPerHold) {
		found := index.WithOldest(name, func(key erased.Key) {
			m.commitLocked(s, &change{op: opDelete}, key, erased.Ptr{}, s.values.Find(key))
		})
		if !found {
			return 0
		}
	}
	return max(0, n-deletesPerHold)
}

// negativeTagsLocked returns the index of the negative entries, or nil.
func (s *shard) negativeTagsLocked() *tags.Index {
	if n := s.negatives.Load(); n != nil {
		return n.tags
	}
	return nil
}
