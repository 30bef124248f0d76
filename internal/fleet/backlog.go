package fleet

import (
	"maps"
	"sync"
	"sync/atomic"
)

// A Backlog holds the invalidations that the server has yet to get. A failed Set waits here as a Delete,
// which stays right however late it arrives.
type Backlog struct {
	limit int
	busy  atomic.Bool // it is not empty; written under mu

	mu      sync.Mutex // guards the fields below
	serial  uint64
	pending map[Kind]serials // OfAll has one name, the empty one
}

// serials say when each name was last added, so that one added again during a flush is sent again.
type serials map[string]uint64

// take removes and returns enough for one step of a flush.
func (s serials) take() serials {
	taken, size := make(serials), 0
	for name, serial := range s {
		taken[name] = serial
		delete(s, name)
		size += len(name)
		if size >= FlushBytes || len(taken) == MaxBatch {
			break
		}
	}
	return taken
}

func (b *Backlog) empty() bool { return !b.busy.Load() }

// Len returns the number of invalidations.
func (b *Backlog) Len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.count()
}

// count needs b.mu.
func (b *Backlog) count() int {
	return len(b.pending[OfKeys]) + len(b.pending[OfTags]) + len(b.pending[OfAll])
}

// Add leaves it to the caller to ask for a repair.
func (b *Backlog) Add(inv Invalidation) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.busy.Store(true)
	b.serial++
	if b.pending == nil {
		b.pending = make(map[Kind]serials)
	}
	if b.pending[inv.Kind] == nil {
		b.pending[inv.Kind] = make(serials)
	}
	for _, name := range inv.Names {
		b.pending[inv.Kind][name] = b.serial
		if b.count() > b.limit {
			break
		}
	}
	if inv.Kind == OfAll || b.count() > b.limit {
		b.pending = map[Kind]serials{OfAll: {"": b.serial}}
	}
}

func (b *Backlog) snapshot() map[Kind]serials {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := make(map[Kind]serials, len(b.pending))
	for k, entries := range b.pending {
		all[k] = maps.Clone(entries)
	}
	return all
}

func (b *Backlog) remove(k Kind, sent serials) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, serial := range sent {
		if b.pending[k][name] == serial {
			delete(b.pending[k], name)
		}
	}
	if len(b.pending[k]) == 0 {
		delete(b.pending, k)
	}
	b.busy.Store(b.count() > 0)
}
