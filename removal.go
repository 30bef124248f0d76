package defter

import "github.com/defter/defter/internal/table"

// A removal is a value that has left, and whose OnRemove is still to run.
type removal[K comparable, V any] struct {
	key   K
	value V
	cause Cause
}

// removals is a queue. Its first needs no allocation, and the rest lie in chunks, so that adding to a
// long one under a lock never copies it.
type removals[K comparable, V any] struct {
	first  removal[K, V] // its cause is 0 if there is none
	chunks [][]removal[K, V]
}

const removalsPerChunk = 1024

func (q *removals[K, V]) empty() bool { return q.first.cause == 0 && len(q.chunks) == 0 }

func (q *removals[K, V]) push(r removal[K, V]) {
	if q.empty() {
		q.first = r
		return
	}
	if len(q.chunks) == 0 || len(q.chunks[len(q.chunks)-1]) == removalsPerChunk {
		q.chunks = append(q.chunks, nil)
	}
	last := len(q.chunks) - 1
	q.chunks[last] = append(q.chunks[last], r)
}

func (q *removals[K, V]) pop() (r removal[K, V]) {
	if q.first.cause != 0 {
		r, q.first.cause = q.first, 0
		return r
	}
	r, q.chunks[0] = q.chunks[0][0], q.chunks[0][1:]
	if len(q.chunks[0]) == 0 {
		q.chunks[0], q.chunks = nil, q.chunks[1:]
	}
	return r
}

// report counts a value that is about to leave, and queues its callback. It needs s.mu.
func (m *mutation[K, V]) report(s *shard[K, V], slot table.Slot[K, V], cause Cause) {
	if m.reached(deadlineOf(slot)) {
		cause = Expired
		s.counts.expirations++
	} else if cause == Evicted {
		s.counts.evictions++
	}
	if s.cfg.OnRemove != nil {
		m.queue(slot.Key(), slot.Value(), cause)
	}
}

func (m *mutation[K, V]) queue(key K, value V, cause Cause) {
	if m.st.cfg.OnRemove != nil {
		m.removals.push(removal[K, V]{key, value, cause})
	}
}

// finish ends the mutation. A panic in OnRemove reaches the caller, once the rest have run.
func (m *mutation[K, V]) finish() {
	m.refund()
	if !m.removals.empty() {
		m.notify()
	}
}

func (m *mutation[K, V]) notify() {
	defer m.finishUnattended()
	for !m.removals.empty() {
		m.notifyNext()
	}
}

// finishUnattended is finish where a panic has no caller to reach.
func (m *mutation[K, V]) finishUnattended() {
	m.refund()
	if m.removals.empty() {
		return
	}
	defer m.finishUnattended() // in case of runtime.Goexit
	for !m.removals.empty() {
		func() {
			defer logPanic("OnRemove")
			m.notifyNext()
		}()
	}
}

func (m *mutation[K, V]) notifyNext() {
	r := m.removals.pop()
	m.st.cfg.OnRemove(r.key, r.value, r.cause)
}
