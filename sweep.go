package defter

import (
	"math"
	"time"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/table"
)

// sweepEvery is the grid on which sweeps run, so that entries due close together share one.
const sweepEvery = 500 * time.Millisecond

// sweepBy notes when an entry is due. It needs s.mu.
func (m *mutation[K, V]) sweepBy(s *shard[K, V], slot table.Slot[K, V], due int64) {
	slot.Hasten(due)
	if due < s.due.Load() {
		m.st.setDue(s, due)
	}
}

// setDue needs s.mu.
func (st *storage[K, V]) setDue(s *shard[K, V], due int64) {
	s.due.Store(due)
	st.sweeper.RingBy(clock.Add(due-due%int64(sweepEvery), sweepEvery))
}

// sweep removes all that is due. It sets the alarm again before it runs the callbacks, so that a slow
// one holds up no memory but its own batch.
func (st *storage[K, V]) sweep() {
	m := st.newMutation()
	m.sweepAll()
	m.finishUnattended()
}

func (m *mutation[K, V]) sweepAll() {
	m.inPieces(func(s *shard[K, V], from uint64) (next uint64) {
		if n := s.negatives.Load(); n != nil && m.reached(s.due.Load()) {
			var added budget.Usage
			added, next = n.sweep(from, m.time())
			m.bookNegatives(added)
		}
		return next
	})
	m.inPieces(func(s *shard[K, V], from uint64) (next uint64) {
		due := s.due.Load()
		if m.reached(due) {
			_, next = s.sweep(m, from, math.MaxInt)
			if next != 0 {
				return next
			}
			due = min(s.values.Earliest(), s.negatives.Load().earliest())
		}
		m.st.setDue(s, due)
		return 0
	})
}

// sweepSome is for a writer that would be refused. It stops at the first segment that gives anything,
// keeps that room, and returns true.
func (m *mutation[K, V]) sweepSome() bool {
	for s := range m.st.shardsFrom(0) {
		for from, more := uint64(0), m.reached(s.due.Load()); more; more = from != 0 {
			var swept bool
			s.mu.Lock()
			swept, from = s.sweep(m, from, math.MaxInt)
			s.mu.Unlock()
			if swept {
				return true
			}
		}
	}
	return false
}

// sweep removes values that are due in the segment of the hash, until it has enough, and returns the
// hash at which the next segment starts. It needs s.mu.
func (s *shard[K, V]) sweep(m *mutation[K, V], hash uint64, enough int) (swept bool, next uint64) {
	var freed budget.Usage
	next = s.values.Sweep(hash, m.time(), enough, func(slot table.Slot[K, V]) {
		m.report(s, slot, Expired)
		freed = freed.Plus(s.unlink(m, slot))
	})
	m.book(s, freed.Negated())
	return freed.Entries > 0, next
}
