package defter

import (
	"cmp"
	"context"
	"time"

	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

// update copies the key's live value, if it is found, and stores what decide leaves in the variable if that returns true.
func (e *engine) update(p, value erased.Ptr, decide func(found bool) (write bool)) error {
	key := e.keys.Key(p)
	if !e.keys.Valid(p) {
		return ErrInvalidKey
	}
	u := updater{shard: e.shardOf(key.Hash)}
	defer u.end()
	for !e.closed.Load() {
		ch := u.read(key, value, ifLive)
		if !decide(ch.only == ifLive) {
			return nil
		}
		m := e.newMutation()
		ch.keepAttrs = ch.only == ifLive
		if !ch.keepAttrs {
			m.resolve(&ch.attrs, nil)
		}
		e.store(&ch, p, value)
		u.apply(&m, &ch, key, value)
		if ch.applied {
			return ch.err
		}
	}
	return ErrClosed
}

// deleteIf copies the key's value, if it is present in the given way, for match to look at.
func (e *engine) deleteIf(p, value erased.Ptr, only presence, match func() bool) (wasLive bool) {
	key := e.keys.Key(p)
	if !e.keys.Valid(p) {
		return false
	}
	u := updater{shard: e.shardOf(key.Hash)}
	defer u.end()
	for {
		ch := u.read(key, value, only)
		if ch.only != only || !match() {
			return false
		}
		ch.op = opDelete
		m := e.newMutation()
		u.apply(&m, &ch, key, value)
		if ch.applied {
			return ch.wasLive
		}
	}
}

func (e *engine) deleteFunc(match func(key, value erased.Ptr) bool) (deleted int) {
	// Before, so that an older load cannot store behind the scan; and after, for those begun during it.
	e.supersedeAll()
	defer e.supersedeAll()

	copies := e.newPairs()
	for s := range e.shardsFrom(0) {
		for from, more := uint64(0), true; more; more = from != 0 {
			copies.reset()
			s.mu.Lock()
			from = s.values.Scan(from, func(slot table.Slot) { copies.add(slot) })
			written := s.startJournalLocked(copies.len(), ofValues)
			s.mu.Unlock()
			deleted += e.deleteMatches(s, &copies, written, match)
		}
	}
	return deleted
}

// deleteMatches matches copies of a shard's entries. The journal tells which have been written since, and only
// those are read and matched again.
func (e *engine) deleteMatches(s *shard, copies *pairs, written *journal, match func(key, value erased.Ptr) bool) (deleted int) {
	defer s.endJournal(written)
	for i := range copies.len() {
		key, value := copies.keys.At(i), copies.values.At(i)
		if !match(key, value) {
			continue
		}
		ch := change{op: opDelete, only: ifHeld, guard: written}
		e.mutate(&ch, e.keys.Key(key), value)
		wasLive := ch.wasLive
		if !ch.applied {
			wasLive = e.deleteIf(key, value, ifHeld, func() bool { return match(key, value) })
		}
		if wasLive {
			deleted++
		}
	}
	return deleted
}

const (
	freeTries = 3 // that an updater makes before other writers wait for it
	leastTurn = 10 * time.Millisecond
)

// An updater reads a key, lets user code decide, and writes only if the value has not changed.
//
// If that keeps failing, it takes the key's turn, for which every other writer of the key then queues.
// The user code may itself write the key or hang, so a timer ends the turn.
type updater struct {
	shard *shard
	watch *watch // nil until the first try
	tries int

	readAt    int64         // when the last try began
	turnLimit time.Duration // twice the longest try
	turnTimer *time.Timer   // nil unless it has taken the turn
}

// read begins a try. It copies the value, if the key is present in the given way, and otherwise clears the
// variable. It returns a change whose conditions are that all this still holds.
func (u *updater) read(key erased.Key, value erased.Ptr, present presence) (ch change) {
	s := u.shard
	u.tries++
	if u.tries > freeTries {
		ch.turn = u.takeTurn()
	}
	if u.tries >= freeTries {
		u.readAt = s.st.clock.Now()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if u.watch == nil {
		u.watch = s.startWatchLocked(key)
	}
	ch.watch, ch.version = u.watch, u.watch.version
	slot := s.values.Find(key)
	if present == ifHeld && slot.Found() || s.withinLocked(slot, 0) {
		ch.only = present
		slot.CopyValue(value)
		return ch
	}
	ch.only = ifNotLive
	s.st.valueConfig.Values.Clear(value)
	return ch
}

// apply ends a try. The callbacks run after the turn, so that they may write the key.
func (u *updater) apply(m *mutation, ch *change, key erased.Key, value erased.Ptr) {
	if u.tries >= freeTries {
		u.turnLimit = max(u.turnLimit, leastTurn, 2*time.Duration(m.st.clock.Now()-u.readAt))
	}
	m.apply(ch, key, value)
	u.endTurn()
	m.finish()
}

func (u *updater) takeTurn() chan struct{} {
	w := u.watch
	if u.tries == freeTries+1 {
		u.shard.mu.Lock()
		w.starving++
		if w.updateTurn == nil {
			w.updateTurn = make(chan struct{}, 1)
		}
		u.shard.mu.Unlock()
	}
	w.updateTurn <- struct{}{}
	u.turnTimer = time.AfterFunc(u.turnLimit, func() { <-w.updateTurn })
	return w.updateTurn
}

func (u *updater) endTurn() {
	if u.turnTimer == nil {
		return
	}
	stopped := u.turnTimer.Stop()
	if stopped {
		<-u.watch.updateTurn
	}
	u.turnTimer = nil
}

func (u *updater) end() {
	if u.watch == nil {
		return
	}
	u.endTurn()
	u.shard.mu.Lock()
	defer u.shard.mu.Unlock()
	if u.tries > freeTries {
		u.watch.starving--
	}
	u.shard.endWatchLocked(u.watch)
}

// writeThrough takes options that may be nil.
func (e *engine) writeThrough(ctx context.Context, p, value erased.Ptr, opts *Options, save func() error) error {
	key := e.keys.Key(p)
	if !e.keys.Valid(p) {
		return ErrInvalidKey
	}
	// Callbacks wait until the turn is over, so that they may write the key through themselves.
	m := e.newMutation()
	defer m.finish()

	s := e.shardOf(key.Hash)
	w := s.enterSave(key)
	defer s.leaveSave(w)
	select {
	case w.saveTurn <- struct{}{}:
		defer func() { <-w.saveTurn }()
	case <-ctx.Done():
	case <-e.closing:
	}
	if e.closed.Load() {
		return ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	s.mu.Lock()
	w.saveTags, w.saveSuperseded = e.newTagCheck(), false
	kept := s.heldAttrsLocked(s.values.Find(key))
	s.mu.Unlock()

	ch := change{by: bySave, guard: w}
	defer func() {
		if !ch.applied {
			m.apply(&change{op: opDelete, by: bySave}, key, value) // what the store holds is not known
		}
	}()
	if err := save(); err != nil {
		return err
	}

	// A load that ended during the save may have given the entry its tags. No older one may store now.
	s.mu.Lock()
	s.supersedeLocked(key, bySave, opNone)
	kept = cmp.Or(s.heldAttrsLocked(s.values.Find(key)), kept)
	s.mu.Unlock()
	m.resolveOrRenew(&ch.attrs, opts, kept)
	w.saveTags.carries(ch.tags)
	e.store(&ch, p, value)
	m.apply(&ch, key, value)
	return nil
}

func (s *shard) enterSave(key erased.Key) *watch {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.startWatchLocked(key)
	if w.saveTurn == nil {
		w.saveTurn = make(chan struct{}, 1)
	}
	return w
}

func (s *shard) leaveSave(w *watch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endWatchLocked(w)
}
