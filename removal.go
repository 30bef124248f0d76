package defter

import (
	"iter"

	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/observe"
	"github.com/defter/defter/internal/table"
)

// removals are the values that have left during a mutation, for OnRemove.
type removals struct {
	pairs
	causes   []Cause
	notified int
}

// reportLocked counts a value that is about to leave, and queues its callback.
func (m *mutation) reportLocked(s *shard, slot table.Slot, cause Cause) {
	if m.reached(deadlineOf(slot)) {
		cause = Expired
		s.counts.expirations++
	} else if cause == Evicted {
		s.counts.evictions++
		s.counts.weightEvicted += uint64(slot.Attr(bytesColumn))
	}
	if m.st.cfg.hasOnRemove {
		m.queue(cause).add(slot)
	}
}

// reportCleared is reportLocked for what a shard no longer holds, so that it needs the lock only to count.
func (m *mutation) reportCleared(s *shard, removed iter.Seq[table.Slot]) {
	var expirations uint64
	for slot := range removed {
		cause := Deleted
		if m.reached(deadlineOf(slot)) {
			cause = Expired
			expirations++
		}
		if m.st.cfg.hasOnRemove {
			m.queue(cause).add(slot)
		}
	}
	s.mu.Lock()
	s.counts.expirations += expirations
	s.mu.Unlock()
}

// queueValue queues the callback of a value that never was in the table.
func (m *mutation) queueValue(key, value erased.Ptr, cause Cause) {
	if m.st.cfg.hasOnRemove {
		p := m.queue(cause)
		m.st.keys.Copy(p.keys.Add(), key)
		m.st.valueConfig.Values.Copy(p.values.Add(), value)
	}
}

// queue returns where the caller must add the key and value that left for the cause.
func (m *mutation) queue(cause Cause) *pairs {
	if m.removals == nil {
		m.removals, _ = m.st.spareRemovals.Get().(*removals)
	}
	if m.removals == nil {
		m.removals = &removals{pairs: m.st.newPairs()}
	}
	m.removals.causes = append(m.removals.causes, cause)
	return &m.removals.pairs
}

// finish ends the mutation. A panic in OnRemove reaches the caller, once the rest have run.
func (m *mutation) finish() {
	m.refund()
	if m.removals != nil {
		m.notify()
	}
}

func (m *mutation) notify() {
	defer m.finishUnattended()
	for m.removals.notified < m.removals.len() {
		m.notifyNext()
	}
}

// finishUnattended is finish where a panic has no caller to reach.
func (m *mutation) finishUnattended() {
	m.refund()
	r := m.removals
	if r == nil {
		return
	}
	defer m.finishUnattended() // in case of runtime.Goexit
	for r.notified < r.len() {
		func() {
			defer observe.LogPanic("OnRemove")
			m.notifyNext()
		}()
	}
	m.removals = nil
	if r.keys.IsSmall() && r.values.IsSmall() {
		r.reset()
		r.causes, r.notified = r.causes[:0], 0
		m.st.spareRemovals.Put(r)
	}
}

func (m *mutation) notifyNext() {
	r, i := m.removals, m.removals.notified
	r.notified++
	m.st.adapter.onRemove(r.keys.At(i), r.values.At(i), r.causes[i])
}
