package defter

// A removal is a value that has left, and whose OnRemove is still to run.
type removal[K comparable, V any] struct {
	entry *entry[K, V]
	cause Cause
}

func (m *mutation[K, V]) reportReplaced(s *shard[K, V], ch *change[K, V], old *entry[K, V]) {
	if ch.by != byTouch {
		m.report(s, old, Replaced)
	}
}

// report counts a value that has left, and queues its callback.
func (m *mutation[K, V]) report(s *shard[K, V], e *entry[K, V], cause Cause) {
	if m.expired(e) {
		cause = Expired
		s.counts.expirations++
	} else if cause == Evicted {
		s.counts.evictions++
	}
	if m.c.cfg.OnRemove != nil {
		m.removed = append(m.removed, removal[K, V]{e, cause})
	}
}

// finish ends the mutation. A panic in OnRemove reaches the caller, once the rest have run.
func (m *mutation[K, V]) finish() {
	m.refund()
	if len(m.removed) > 0 {
		defer m.finishUnattended()
		for len(m.removed) > 0 {
			m.notifyNext()
		}
	}
}

// finishUnattended is finish where a panic has no caller to reach.
func (m *mutation[K, V]) finishUnattended() {
	m.refund()
	if len(m.removed) > 0 {
		defer m.finishUnattended() // in case of runtime.Goexit
		for len(m.removed) > 0 {
			func() {
				defer logPanic("OnRemove")
				m.notifyNext()
			}()
		}
	}
}

func (m *mutation[K, V]) notifyNext() {
	r := m.removed[0]
	m.removed = m.removed[1:]
	m.c.cfg.OnRemove(r.entry.Key, r.entry.Value, r.cause)
}
