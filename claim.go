package defter

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A claim is the right of a slow operation, a load or a save, to store its result when it ends. A
// write to its key takes it away, and so does the invalidation of a tag that the result carries.
type claim struct {
	superseded bool // guarded by the stripe's lock

	// Used only by whoever ends the operation.
	unread     *invalidation         // the first part of the tag log that has not been checked
	carries    func(tag string) bool // nil for a result without tags
	outdatedAt uint64                // the log's position after the invalidation that hit the result, or 0
}

// stands needs the stripe's lock.
func (cl *claim) stands() bool {
	cl.readLog()
	return !cl.superseded && cl.outdatedAt == 0
}

// watch names the result's tags. It reads the log so far, which leaves little to do under the lock.
func (cl *claim) watch(carries func(tag string) bool) {
	cl.carries = carries
	cl.readLog()
}

func (cl *claim) readLog() {
	for cl.carries != nil && cl.outdatedAt == 0 {
		next := cl.unread.next.Load()
		if next == nil {
			return
		}
		if slices.ContainsFunc(cl.unread.tags, cl.carries) {
			cl.outdatedAt = next.position
		}
		cl.unread = next
	}
}

// close lets go of the log, which a loader that never returns would otherwise keep for ever.
func (cl *claim) close() { cl.unread, cl.carries = nil, nil }

// The tagLog lets a claim learn which tags were invalidated since it was made. It is a chain that
// points forward, and only claims hold its older part, so that part is collected when they close.
type tagLog struct {
	mu  sync.Mutex                   // orders appends
	end atomic.Pointer[invalidation] // the one still to happen
}

type invalidation struct {
	position uint64   // how many came before it
	tags     []string // set before next is
	next     atomic.Pointer[invalidation]
}

func (log *tagLog) append(tags []string) {
	log.mu.Lock()
	defer log.mu.Unlock()
	this := log.end.Load()
	next := &invalidation{position: this.position + 1}
	this.tags = tags
	this.next.Store(next)
	log.end.Store(next)
}
