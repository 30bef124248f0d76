package defter

import (
	"sync/atomic"

	"github.com/defter/defter/internal/table"
)

// protection is the room that protected entries hold.
type protection struct {
	tally
	overhead atomic.Int64 // the most of Cache.overhead that they could need by themselves
}

// worstOverhead returns the most overhead that an entry with the tags can need.
func (c *Cache[K, V]) worstOverhead(tags *tagLink[K]) int64 {
	return table.MaxItemBytes + c.newTagBytes(nil, tags)
}

// reserve gets the room that the change needs into the purses, or says what is in the way. If
// exhausted, a search of every stripe has just found nothing to evict. It needs s.mu.
func (m *mutation[K, V]) reserve(s *shard[K, V], ch *change[K, V], old *entry[K, V], exhausted bool) obstacle {
	var need, forgotten usage
	if ch.by != byTouch {
		forgotten = s.absences.Load().usageOf(ch.hash, ch.key)
	}
	var overhead int64
	if m.c.scale != nil {
		overhead = m.c.newTagBytes(s.tags, ch.tags())
		if old == nil && ch.value != nil {
			overhead += s.values.Growth(ch.hash)
		}
	}
	if ch.value != nil {
		need = m.c.usageOf(ch.value)
		if why := m.fits(ch, old, overhead, exhausted); why != none {
			return why
		}
	} else {
		need = ch.absence.Value.usage()
		if !need.within(m.c.absent.limit.load()) {
			return noVictims
		}
		if !m.absentPurse.cover(&m.c.absent, need.minus(forgotten)) {
			return noShare
		}
	}
	if old != nil && (ch.value != nil || ch.erase) {
		need = need.minus(m.c.usageOf(old))
	}
	need.bytes += overhead
	if !m.roomPurse.cover(&m.c.room, need.minus(forgotten)) {
		return noRoom
	}
	return none
}

// fits decides, before anything is evicted, whether evicting could make room for the value.
func (m *mutation[K, V]) fits(ch *change[K, V], old *entry[K, V], growth int64, exhausted bool) obstacle {
	stays := m.c.protected.load()
	if m.c.scale == nil {
		if old == nil && stays.entries >= m.c.room.limit.entries.Load() {
			return noVictims
		}
		return none
	}

	size := m.c.usageOf(ch.value)
	if old != nil && growth == 0 && size.bytes <= *weightOf(old) {
		return none
	}
	stays = stays.plus(size)
	if old != nil && m.c.protects(old) {
		stays = stays.minus(m.c.usageOf(old))
	}
	// The tables shrink as they empty, so only part of today's overhead need stay.
	overhead := m.c.overhead.Load() + growth
	if !exhausted {
		overhead = min(overhead, m.c.protected.overhead.Load()+m.c.newTagBytes(nil, ch.tags()))
	}
	stays.bytes += overhead
	if !stays.within(m.c.room.limit.load()) {
		return noVictims
	}
	return none
}
