package bytecache

import (
	"math"

	"github.com/defter/defter/internal/clock"
)

func (st *store) setDueLocked(s *shard, due int64) {
	s.due = due
	st.sweeper.RingBy(clock.SweepAfter(due))
}

// sweepSoon asks for the next sweep. The cleanup of a dropped cache must touch no timer, which may be one of synctest's.
func (st *store) sweepSoon() {
	if !st.closed.Load() {
		st.sweeper.RingBy(clock.SweepAfter(st.clock.Now()))
	}
}

// sweep removes all that is due, and gives the system the memory that is unused. It holds a shard's lock for one
// segment of the index, or one chunk, at a time.
func (st *store) sweep() {
	for i := range st.shards {
		s := &st.shards[i]
		for from, more := uint64(0), true; more; more = from != 0 {
			from = st.sweepSegment(s, from)
		}
		for more := true; more; {
			more = st.compact(s)
		}
	}
	st.pool.Trim(0)
	if st.pool.Resident() == 0 {
		st.pool.Drain() // its addresses too
	}
	st.endShortage()
}

// compact frees one chunk if the shard's records are sparse, and reports whether it did.
func (st *store) compact(s *shard) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.untidy = s.records.Sparse()
	if s.untidy {
		s.records.Shrink(s.moved)
		st.bookFreedLocked(s)
	}
	return s.untidy
}

func (st *store) sweepSegment(s *shard, from uint64) (next uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := st.clock.Now(); s.due <= now {
		next = s.index.Sweep(from, now, math.MaxInt, s.unlink)
		st.bookFreedLocked(s)
		if next != 0 {
			return next
		}
		s.due = s.index.Earliest()
	}
	st.setDueLocked(s, s.due)
	return 0
}
