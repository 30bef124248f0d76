package pgnotify

import (
	"sync"
	"time"

	"github.com/defter/defter/internal/fleet"
)

const (
	// maxInbox is about the most memory that waits for a slow OnRemove. Past it, emptying the cache stands for it all.
	maxInbox = 16 << 20

	invalidationBytes, nameBytes = 48, 24 // beside the text
)

// An inbox lies between the goroutine that reads the connection and the one that changes the cache. The reader never
// waits, because PostgreSQL keeps what a listener has not read, and fails notifying commits once that is too much.
type inbox struct {
	filled chan struct{} // has an element if there may be work

	mu   sync.Mutex
	work work // guarded by mu
}

// work is what has come since the last take.
type work struct {
	invalidations []fleet.Invalidation
	bytes         int
	missed        bool       // an invalidation may be lacking, so the cache must be emptied
	reached       checkpoint // once the rest is applied; zero if there is none
}

// A checkpoint is a moment such that whatever committed before it has been received.
type checkpoint struct {
	at     time.Time
	ticket uint64 // the last call of Sync that it answers
}

func (in *inbox) add(inv fleet.Invalidation) {
	size := invalidationBytes
	for _, name := range inv.Names {
		size += nameBytes + len(name)
	}
	in.change(func(w *work) {
		switch {
		case w.missed:
		case w.bytes > maxInbox:
			w.miss()
		default:
			w.invalidations = append(w.invalidations, inv)
			w.bytes += size
		}
	})
}

func (w *work) miss() { *w = work{missed: true, reached: w.reached} }

func (in *inbox) miss() { in.change((*work).miss) }

func (in *inbox) reach(c checkpoint) { in.change(func(w *work) { w.reached = c }) }

func (in *inbox) change(do func(*work)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	do(&in.work)
	select {
	case in.filled <- struct{}{}:
	default:
	}
}

func (in *inbox) take() work {
	in.mu.Lock()
	defer in.mu.Unlock()
	w := in.work
	in.work = work{}
	return w
}
