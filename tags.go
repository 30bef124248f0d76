package defter

import "github.com/defter/defter/internal/tags"

// deletesPerHold, of each kind of entry, keeps a hold of the lock so short that those who wait seldom go to sleep.
const deletesPerHold = 4

// InvalidateTag deletes every entry that carries one of the tags, at a cost in proportion to their
// number. That includes the result of a load that began before it and names the tag only when it
// ends; a caller who joins such a load afterwards loads anew.
func (c *Cache[K, V]) InvalidateTag(tags ...string) {
	// The log comes first. A load that stores later reads it, and one that stores sooner is found below.
	c.tagLog.Append(tags)
	m := c.newMutation()
	for _, name := range tags {
		m.deleteTagged(name)
	}
	m.finish()
}

// deleteTagged deletes, oldest first, as many entries as had the tag when it came to their shard. So it
// ends even while others add more. Values and negative entries go in the same hold of the lock, since a
// key may pass from one kind to the other.
func (m *mutation[K, V]) deleteTagged(name string) {
	type remaining struct{ values, negatives int }
	inPieces(m, func(s *shard[K, V], left remaining) remaining {
		if left == (remaining{}) {
			left = remaining{s.tags.Count(name), s.negativeTags().Count(name)}
		}
		left.negatives = m.deleteOldest(s, s.negativeTags(), name, left.negatives)
		left.values = m.deleteOldest(s, s.tags, name, left.values)
		return left
	})
}

// deleteOldest deletes some of the n oldest keys with the tag, and returns how many are left. It needs s.mu.
func (m *mutation[K, V]) deleteOldest(s *shard[K, V], index *tags.Index[K], name string, n int) (left int) {
	for range min(n, deletesPerHold) {
		key, ok := index.Oldest(name)
		if !ok {
			return 0
		}
		ch := newChange[K, V](s.hash(key), key)
		ch.op = opDelete
		m.commit(s, &ch, s.values.Find(ch.hash, key))
	}
	return max(0, n-deletesPerHold)
}

// negativeTags returns the index of the negative entries, or nil. It needs s.mu.
func (s *shard[K, V]) negativeTags() *tags.Index[K] {
	if n := s.negatives.Load(); n != nil {
		return n.tags
	}
	return nil
}
