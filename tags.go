package defter

import "github.com/defter/defter/internal/tags"

// deletesPerHold bounds the time for which InvalidateTag holds a shard's lock.
const deletesPerHold = 64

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
// ends even while others add more.
func (m *mutation[K, V]) deleteTagged(name string) {
	for _, negative := range [...]bool{true, false} {
		if negative && m.st.cfg.NegativeTTL == 0 {
			continue
		}
		m.inPieces(func(s *shard[K, V], left uint64) uint64 {
			index := s.tagIndex(negative)
			if left == 0 {
				left = uint64(index.Count(name))
			}
			for range min(left, deletesPerHold) {
				key, ok := index.Oldest(name)
				if !ok {
					return 0
				}
				ch := newChange[K, V](s.hash(key), key)
				ch.op = opDelete
				m.commit(s, &ch, s.values.Find(ch.hash, key))
				left--
			}
			return left
		})
	}
}

// tagIndex returns that of the negative entries or of the values, or nil. It needs s.mu.
func (s *shard[K, V]) tagIndex(negative bool) *tags.Index[K] {
	if !negative {
		return s.tags
	}
	if n := s.negatives.Load(); n != nil {
		return n.tags
	}
	return nil
}
