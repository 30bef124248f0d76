package ristretto

import (
	"errors"
	"hash/maphash"
	"sync"
)

var errTurnedDown = errors.New("ristretto: ShouldUpdate returned false")

// A keyLock makes a look at a key and a write of it one step, where there is a ShouldUpdate. The engine's Update
// will not do: it would give the new value the old one's deadline.
type keyLock struct {
	mu        sync.Mutex // guards displaced, and every Set and Del of its keys
	displaced *entry     // what the holder has overwritten or deleted
}

type keyLocks [64]keyLock

func (s *keyed[K]) lockOf(key K) *keyLock {
	return &s.locks[maphash.Comparable(seed, key)%uint64(len(s.locks))]
}

// update stores e if ShouldUpdate allows it.
func (s *keyed[K]) update(key K, e entry) error {
	for {
		old, found := s.engine.Peek(key)
		if found && !s.cfg.shouldUpdate(e.value, old.Value.value) {
			return errTurnedDown
		}
		unchanged, err := s.swap(key, old.Value, e)
		if unchanged {
			return err
		}
	}
}

// swap writes e, unless the key has a live value other than old.
func (s *keyed[K]) swap(key K, old, e entry) (unchanged bool, err error) {
	s.locked(key, func() {
		now, found := s.engine.Peek(key)
		unchanged = !found || now.Value.times == old.times
		if unchanged {
			err = s.write(key, e)
		}
	})
	return unchanged, err
}

// locked makes a change to the key under its lock, and then calls OnExit for the value that it displaced.
func (s *keyed[K]) locked(key K, change func()) {
	lock := s.lockOf(key)
	lock.mu.Lock()
	change()
	displaced := lock.displaced
	lock.displaced = nil
	lock.mu.Unlock()

	if displaced != nil {
		s.exit(displaced.value)
	}
}
