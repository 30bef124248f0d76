package redistier

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// flushBytes is about the most bytes of names that a flush sends in one step.
const flushBytes = 256 << 10

// retryPause is random, so that a fleet does not return to a server all at once.
func retryPause() time.Duration { return 50*time.Millisecond + rand.N(100*time.Millisecond) }

func (m *member) askRepair() {
	select {
	case m.repairs <- struct{}{}:
	default:
	}
}

// repairLoop is the repairer. It ends outages and empties the backlog, until Close.
func (m *member) repairLoop() {
	for {
		select {
		case <-m.repairs:
		case <-m.life.Done():
			return
		}
		for m.repair(m.life) != nil && sleep(m.life, retryPause()) {
			continue
		}
	}
}

func (m *member) repair(ctx context.Context) error {
	if err := m.link.checkDoubt(ctx); err != nil {
		return err
	}
	if err := m.endOutage(ctx); err != nil {
		return err
	}
	return m.flush(ctx)
}

// flush sends what the backlog holds now. It goes in steps, since the whole might never fit in a Timeout.
func (m *member) flush(ctx context.Context) error {
	for k, unsent := range m.backlog.snapshot() {
		for len(unsent) > 0 {
			step := unsent.take()
			if err := m.spread(ctx, m.link.insist, invalidation{k, slices.Collect(maps.Keys(step))}); err != nil {
				return err
			}
			m.backlog.remove(k, step)
		}
	}
	return nil
}

// A backlog holds the invalidations that Redis has yet to get. A failed Set waits here as a Delete,
// which stays right however late it arrives.
type backlog struct {
	limit int
	busy  atomic.Bool // it is not empty; written under mu

	mu      sync.Mutex
	serial  uint64
	pending map[kind]serials // ofAll has one name, the empty one
}

// serials say when each name was last added, so that one added again during a flush is sent again.
type serials map[string]uint64

// take removes and returns enough for one step of a flush.
func (s serials) take() serials {
	taken, size := make(serials), 0
	for name, serial := range s {
		taken[name] = serial
		delete(s, name)
		if size += len(name); size >= flushBytes || len(taken) == maxPipeline {
			break
		}
	}
	return taken
}

func (b *backlog) empty() bool { return !b.busy.Load() }

func (b *backlog) len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.count()
}

// count needs b.mu.
func (b *backlog) count() int {
	return len(b.pending[ofKeys]) + len(b.pending[ofTags]) + len(b.pending[ofAll])
}

func (b *backlog) add(inv invalidation) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.busy.Store(true)
	b.serial++
	if b.pending == nil {
		b.pending = make(map[kind]serials)
	}
	if b.pending[inv.kind] == nil {
		b.pending[inv.kind] = make(serials)
	}
	for _, name := range inv.names {
		if b.pending[inv.kind][name] = b.serial; b.count() > b.limit {
			break
		}
	}
	if inv.kind == ofAll || b.count() > b.limit {
		b.pending = map[kind]serials{ofAll: {"": b.serial}}
	}
}

func (b *backlog) snapshot() map[kind]serials {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := make(map[kind]serials, len(b.pending))
	for k, entries := range b.pending {
		all[k] = maps.Clone(entries)
	}
	return all
}

func (b *backlog) remove(k kind, sent serials) {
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
