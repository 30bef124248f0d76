package bytecache

import (
	"github.com/defter/defter/internal/arena"
	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/reuse"
	"github.com/defter/defter/internal/table"
)

// All shards draw their chunks and the bytes of their indexes from one budget. Once that is spent, a writer
// evicts in its own shard and reuses the space. It reclaims chunks from other shards only if its own has too
// few entries, its value is large, or its index must grow. That is how memory moves between shards, and
// between records and index.
//
// Only that one writer holds reserved room outside a shard's lock. So it can wait for the others by taking their locks,
// and never has to yield, which in a busy process would cost it a time slice of every other goroutine.

// bookLocked records what a step has done to the shard's memory.
func (st *store) bookLocked(s *shard, room *budget.Reservation) {
	records, index := s.records.Bytes()-s.booked.records, s.index.Bytes()-s.booked.index
	room.Fill(budget.Usage{Bytes: records + index})
	s.booked.records += records
	s.booked.index += index
	if index != 0 {
		st.indexBytes.Add(index)
		st.pool.Cede(index) // it may still hold the chunk whose room the index has taken
	}
	if !s.untidy && (records < 0 || s.records.Sparse()) {
		s.untidy = true
		st.sweepSoon()
	}

	// Every writer reads the sum, so it must seldom change.
	n, rough := int64(s.index.Len()), s.roughLen.Load()
	if max(n-rough, rough-n) > rough/16 {
		s.roughLen.Store(n)
		st.roughLen.Add(n - rough)
	}
}

// bookFreedLocked is bookLocked for a step that keeps nothing of what it has freed.
func (st *store) bookFreedLocked(s *shard) {
	var freed budget.Reservation
	st.bookLocked(s, &freed)
	freed.Refund(&st.room)
}

// admitLocked returns the policy's word for a new entry of so many bytes, whose record is stored.
func (st *store) admitLocked(s *shard, hash uint64, bytes int64) table.Word {
	average := s.used()/int64(s.index.Len()+1) + 1
	capacity := max(1, s.roughLen.Load(), st.maxBytes/int64(len(st.shards))/average)
	s.policy.NoteSize(reuse.SizePenalty(bytes))
	return s.policy.Admit(hash, int(capacity), float32(bytes)/float32(average))
}

// hasItsShareLocked reports whether the shard has nearly as many entries as the average.
func (st *store) hasItsShareLocked(s *shard) bool {
	return int64(s.index.Len())*int64(len(st.shards))*8 >= st.roughLen.Load()*7
}

// evictionsPerHold bounds the time for which a large value holds its shard's lock.
const evictionsPerHold = 128

// makeRoomLocked reserves room for the change, and evicts for it as far as it should in its own shard. It returns
// the key's slot, which that may have moved or removed.
func (st *store) makeRoomLocked(s *shard, ch *change, p *pair, old slot) (_ slot, hasRoom bool) {
	size, hash := arena.SizeOf(p.key, p.value), spread(ch.digest)
	if !old.Found() {
		s.records.PrefetchPut(size)
		s.index.PrefetchInsert(hash)
	}
	record := recordOf(old)
	plan := s.records.Plan(record, size)
	for range evictionsPerHold {
		var index table.Growth
		if !old.Found() {
			index = s.index.Growth(hash, true, 0)
		}
		chunks := s.records.Growth(plan)
		ch.need = chunks + index.Bytes

		within := scope{Spare: old}
		if index.Avoidable > 0 && !st.indexMayGrowLocked(s) {
			within = s.index.Near(hash)
		} else {
			mayGrow := s.records.Bytes()+chunks <= arena.MaxChunks*int64(st.pool.ChunkBytes())
			hasRoom = mayGrow && ch.room.CoverBytes(&st.room, ch.need)
			if hasRoom || chunks == 0 || mayGrow && !st.hasItsShareLocked(s) {
				break
			}
		}
		evicted := s.evict(hash, within)
		if !evicted {
			break
		}
		st.bookLocked(s, &ch.room)
		if old.Found() {
			old = s.slotOf(ch.digest, record)
			if !old.Found() { // it had expired
				plan = s.records.Plan(0, size)
			}
		}
	}
	return old, hasRoom
}

// evict removes what has expired near the hash, or else the policy's victim. It reports whether it removed any.
func (s *shard) evict(hash uint64, within scope) bool {
	if before := s.index.Len(); s.clock.Reached(s.due) {
		s.index.Sweep(hash, s.clock.Now(), 1, s.unlink)
		if s.index.Len() < before {
			return true
		}
	}
	victim := s.policy.Victim(within, true)
	if !victim.Found() {
		return false
	}
	s.prefetch(victim) // the new record is likely to take its place
	if s.isLive(victim) {
		s.counts.evictions++
	}
	s.remove(victim)
	return true
}

// applyReclaiming is apply for a change that its own shard has no room for. What it reclaims stays in its
// reservation, so other writers cannot starve it; and they take turns, so two cannot each hold half.
func (st *store) applyReclaiming(s *shard, ch *change, p *pair) {
	st.reclaiming.Lock()
	defer st.reclaiming.Unlock()
	defer ch.room.Refund(&st.room)
	ch.reclaims = true
	for done := false; !done; done = st.try(s, ch, p) {
		if ch.refused != nil {
			st.beginShortage(ch)
		}
		st.reclaimNeed(ch, p)
	}
	if ch.err != nil {
		st.pool.Drain() // what it mapped in vain
	}
}

// reclaimNeed reclaims all that the last try lacked, since each try reads the whole of the key's old record.
func (st *store) reclaimNeed(ch *change, p *pair) {
	if err := st.shortage.Load().refuses(p); err != nil {
		ch.reject(err)
		return
	}
	for !ch.room.CoverBytes(&st.room, ch.need) {
		s := st.fullest()
		if s.roughLen.Load() == 0 {
			st.eachShard(func(*shard) {}) // waits for the writers who hold the rest of the room
			return
		}
		st.reclaim(s, ch)
	}
}

// fullest returns the shard that has the most entries.
func (st *store) fullest() *shard {
	s := &st.shards[0]
	for i := range st.shards {
		if other := &st.shards[i]; other.roughLen.Load() > s.roughLen.Load() {
			s = other
		}
	}
	return s
}

// reclaim takes one chunk from the shard.
func (st *store) reclaim(s *shard, ch *change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for before := s.records.Bytes(); before > 0 && s.records.Bytes() == before; {
		if s.records.CanShrink() {
			s.records.Shrink(s.moved)
		} else {
			s.evict(spread(ch.digest), scope{})
		}
	}
	st.bookLocked(s, &ch.room)
}
