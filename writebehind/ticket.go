package writebehind

import (
	"container/list"
	"time"
)

// A ticket stands for a write from its first save until it stops being pending.
type ticket struct {
	id     uint64
	record any // the *record[K, V] that holds the write

	saving  bool
	gone    bool // saved or dropped
	probed  bool
	failure *failure // the last that it was part of

	newerID    uint64 // of the write that is queued behind it, or 0
	newerSince time.Time
	joinedID   uint64        // of the write that joined it for the save under way, or 0
	refusals   int           // how often it has been set aside
	place      *list.Element // in aside or rewritten, unless it is being saved
}

// A failure is a save that failed.
type failure struct {
	err       error
	number    uint64 // among all attempts
	successes uint64 // how many there had been by then
	size      int    // of the batch
	unsaved   int    // how many of its writes are still pending
}

// forget notes that t is saved or dropped.
func (t *ticket) forget() {
	t.gone = true
	if t.failure != nil {
		t.failure.unsaved--
	}
}

func isGone(t *ticket) bool { return t.gone }

// owed reports whether a drain of the writes up to id, begun after the given attempt, waits for t.
// A refused write gets one more try, and so does a newer write to its key. A store that fails at random
// gets good writes refused, so the first few refusals do not count.
func (t *ticket) owed(id, attempt uint64) bool {
	covers := func(other uint64) bool { return other != 0 && other <= id }
	return covers(t.id) && (t.refusals < burst || t.failure.number <= attempt || covers(t.newerID) || covers(t.joinedID))
}

func front(l *list.List) *ticket { return l.Front().Value.(*ticket) }

func find(l *list.List, match func(*ticket) bool) *ticket {
	for e := l.Front(); e != nil; e = e.Next() {
		if t := e.Value.(*ticket); match(t) {
			return t
		}
	}
	return nil
}

func (t *ticket) refused() bool { return t.refusals > 0 }
