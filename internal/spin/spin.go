// Package spin has a mutex for locks that are often taken, and held for well under a microsecond.
package spin

import (
	"sync"
	"sync/atomic"
)

// tries take about 10 µs, which is less than sleeping would cost.
const tries = 1 << 14

// A Mutex is a sync.Mutex whose first waiter watches it closely for a while.
//
// A sync.Mutex looks again only after a pause that is longer than most holds, and sleeps after four of
// those. Waking takes as long as a hundred holds, above all in a virtual machine. Further waiters do wait
// that way, since many who watch one cache line slow down the holder.
type Mutex struct {
	sync.Mutex
	awaited atomic.Bool // by a first waiter, who may have gone to sleep by now
}

// Lock locks m.
func (m *Mutex) Lock() {
	locked := m.TryLock()
	if !locked {
		m.wait()
	}
}

func (m *Mutex) wait() {
	first := m.awaited.CompareAndSwap(false, true)
	if !first {
		m.Mutex.Lock()
		return
	}
	defer m.awaited.Store(false)
	for range tries {
		locked := m.TryLock()
		if locked {
			return
		}
	}
	m.Mutex.Lock()
}
