// Package outbox keeps removal callbacks out from under a lock. A removal is known while
// a drop-in still holds its own mutex, so the report waits here until that mutex is released.
package outbox

import "sync"

// Mutex is a lock that delivers removals as it is released. The zero value delivers nothing.
type Mutex[K, V any] struct {
	mu       sync.Mutex // guards the fields below
	callback func(K, V)
	posted   []removal[K, V]
	line     *line // nil if callbacks may overlap
	follows  bool  // the holder has called Follow
}

type removal[K, V any] struct {
	key   K
	value V
}

// Lock takes the lock.
func (m *Mutex[K, V]) Lock() { m.mu.Lock() }

// Wait returns once whoever holds the lock has released it.
func (m *Mutex[K, V]) Wait() {
	m.Lock()
	defer m.Unlock()
}

// SetCallback chooses who is told of removals, and returns who was. The caller holds the lock, or
// has not shared m yet.
func (m *Mutex[K, V]) SetCallback(callback func(K, V)) (previous func(K, V)) {
	previous, m.callback = m.callback, callback
	return previous
}

// Serialize makes callbacks run one at a time, in the order of their removals. The caller has not
// shared m yet.
func (m *Mutex[K, V]) Serialize() { m.line = new(line) }

// Follow makes the next Unlock wait for the callbacks of earlier removals, even if it has none to
// deliver. The caller holds the lock, and has called Serialize.
func (m *Mutex[K, V]) Follow() { m.follows = m.callback != nil }

// Post records a removal. The caller holds the lock.
func (m *Mutex[K, V]) Post(key K, value V) {
	if m.callback != nil {
		m.posted = append(m.posted, removal[K, V]{key, value})
	}
}

// Unlock releases the lock, then delivers in order what was posted under it.
func (m *Mutex[K, V]) Unlock() {
	if m.line != nil && (len(m.posted) > 0 || m.follows) {
		m.unlockInTurn()
		return
	}
	callback, posted := m.callback, m.posted
	switch len(posted) {
	case 0:
		m.mu.Unlock()
	case 1:
		// Keeping the buffer spares every write to a full cache an allocation.
		only := posted[0]
		clear(posted)
		m.posted = posted[:0]
		m.mu.Unlock()
		callback(only.key, only.value)
	default:
		m.posted = nil
		m.mu.Unlock()
		for _, r := range posted {
			callback(r.key, r.value)
		}
	}
}

func (m *Mutex[K, V]) unlockInTurn() {
	callback, posted := m.callback, m.posted
	m.posted, m.follows = nil, false
	var deliver func()
	if len(posted) > 0 {
		deliver = func() {
			for _, r := range posted {
				callback(r.key, r.value)
			}
		}
	}
	turn := m.line.join(deliver)
	m.mu.Unlock()
	if turn != nil {
		<-turn
		m.line.run(deliver)
	}
}
