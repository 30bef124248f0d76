package defter

import (
	"time"

	"github.com/defter/defter/internal/table"
)

// Update atomically replaces the key's value with what fn makes of it, and returns the key's value
// afterwards. A present entry keeps its deadline and options. If fn returns false, nothing changes.
//
// It holds no lock while fn runs, and runs fn again if the value changed meanwhile. After a few such
// tries, other writers of that key wait for it, for about twice as long as fn has taken.
func (c *Cache[K, V]) Update(key K, fn func(old V, found bool) (V, bool)) (V, error) {
	var zero V
	hash := c.hash(key)
	if !validKey(key) {
		return zero, ErrInvalidKey
	}
	u := c.newUpdater(hash, key)
	defer u.end()
	for !c.closed.Load() {
		old, ch := u.read(ifLive)
		value, write := fn(old, ch.only == ifLive)
		if !write {
			return old, nil
		}
		m := c.newMutation()
		ch.keepAttrs = ch.only == ifLive
		if !ch.keepAttrs {
			m.resolve(&ch.attrs, nil)
		}
		c.store(&ch, value)
		u.apply(&m, &ch)
		if ch.applied && ch.err != nil {
			return zero, ch.err
		}
		if ch.applied {
			return value, nil
		}
	}
	return zero, ErrClosed
}

// DeleteIf atomically removes the key if its live value matches, and returns that value. Where nothing
// matches, nothing changes, and a load under way is still kept. It runs match as Update runs its
// function.
func (c *Cache[K, V]) DeleteIf(key K, match func(V) bool) (V, bool) {
	hash := c.hash(key)
	if !validKey(key) {
		var zero V
		return zero, false
	}
	return c.deleteIf(hash, key, ifLive, match)
}

// deleteIf reports whether it removed a live value.
func (st *storage[K, V]) deleteIf(hash uint64, key K, only presence, match func(V) bool) (removed V, wasLive bool) {
	u := st.newUpdater(hash, key)
	defer u.end()
	for {
		value, ch := u.read(only)
		if ch.only != only || !match(value) {
			return removed, false
		}
		ch.op = opDelete
		m := st.newMutation()
		u.apply(&m, &ch)
		if ch.applied {
			return value, ch.wasLive
		}
	}
}

// DeleteFunc removes the entries that match, stale ones too, and returns how many were live. Loads
// under way and negative entries have no value to match, so it supersedes or forgets them all.
func (c *Cache[K, V]) DeleteFunc(match func(K, V) bool) int {
	// Before, so that an older load cannot store behind the scan; and after, for those begun during it.
	c.supersedeAll()
	defer c.supersedeAll()

	deleted := 0
	for s := range c.shardsFrom(0) {
		for from, more := uint64(0), true; more; more = from != 0 {
			var n int
			n, from = c.deleteInSegment(s, from, match)
			deleted += n
		}
	}
	return deleted
}

// deleteInSegment matches copies of the entries. A journal tells which have been written since, and only
// those are read and matched again.
func (st *storage[K, V]) deleteInSegment(s *shard[K, V], from uint64, match func(K, V) bool) (deleted int, next uint64) {
	var entries []Entry[K, V]
	s.mu.Lock()
	next = s.values.Scan(from, func(slot table.Slot[K, V]) {
		entries = append(entries, Entry[K, V]{Key: slot.Key(), Value: slot.Value()})
	})
	written := s.startJournal(len(entries), ofValues)
	s.mu.Unlock()
	defer s.endJournal(written)

	for _, e := range entries {
		if !match(e.Key, e.Value) {
			continue
		}
		ch := newChange[K, V](st.hash(e.Key), e.Key)
		ch.op, ch.only, ch.guard = opDelete, ifHeld, unwritten[K, V]{written}
		st.mutate(&ch)
		wasLive := ch.wasLive
		if !ch.applied {
			_, wasLive = st.deleteIf(ch.hash, e.Key, ifHeld, func(value V) bool { return match(e.Key, value) })
		}
		if wasLive {
			deleted++
		}
	}
	return deleted, next
}

// unwritten is the guard of a key that must not be in a journal.
type unwritten[K comparable, V any] struct{ journal *journal[K] }

func (u unwritten[K, V]) allows(_ *shard[K, V], _ uint64, key K) bool { return !u.journal.has(key) }

const (
	freeTries = 3 // that an updater makes before other writers wait for it
	leastTurn = 10 * time.Millisecond
)

// An updater reads a key, lets user code decide, and writes only if the value has not changed.
//
// If that keeps failing, it takes the key's turn, for which every other writer of the key then queues.
// The user code may itself write the key or hang, so a timer ends the turn.
type updater[K comparable, V any] struct {
	shard *shard[K, V]
	hash  uint64
	key   K
	watch *watch[K, V]
	tries int

	readAt    int64         // when the last try began
	turnLimit time.Duration // twice the longest try
	turnTimer *time.Timer   // nil unless it has taken the turn
}

func (st *storage[K, V]) newUpdater(hash uint64, key K) updater[K, V] {
	return updater[K, V]{shard: st.shardOf(hash), hash: hash, key: key}
}

// read begins a try. It returns the value, if the key is present in the given way, and a change whose
// conditions are that all this still holds.
func (u *updater[K, V]) read(present presence) (value V, ch change[K, V]) {
	s := u.shard
	ch = newChange[K, V](u.hash, u.key)
	u.tries++
	if u.tries > freeTries {
		ch.turn = u.takeTurn()
	}
	if u.tries >= freeTries {
		u.readAt = s.clock.Now()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if u.watch == nil {
		u.watch = s.startWatch(u.key)
	}
	ch.watch, ch.version = u.watch, u.watch.version
	slot := s.values.Find(u.hash, u.key)
	if present == ifHeld && slot.Found() || s.within(slot, 0) {
		ch.only = present
		return slot.Value(), ch
	}
	ch.only = ifNotLive
	return value, ch
}

// apply ends a try. The callbacks run after the turn, so that they may write the key.
func (u *updater[K, V]) apply(m *mutation[K, V], ch *change[K, V]) {
	if u.tries >= freeTries {
		u.turnLimit = max(u.turnLimit, leastTurn, 2*time.Duration(u.shard.clock.Now()-u.readAt))
	}
	m.apply(ch)
	u.endTurn()
	m.finish()
}

func (u *updater[K, V]) takeTurn() chan struct{} {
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

func (u *updater[K, V]) endTurn() {
	if u.turnTimer == nil {
		return
	}
	stopped := u.turnTimer.Stop()
	if stopped {
		<-u.watch.updateTurn
	}
	u.turnTimer = nil
}

func (u *updater[K, V]) end() {
	if u.watch == nil {
		return
	}
	u.endTurn()
	u.shard.mu.Lock()
	defer u.shard.mu.Unlock()
	if u.tries > freeTries {
		u.watch.starving--
	}
	u.shard.endWatch(u.key, u.watch)
}

// awaitedTurn returns the turn that the change must wait for, or nil. It needs s.mu.
func (s *shard[K, V]) awaitedTurn(ch *change[K, V]) chan struct{} {
	w := s.watches.Get(ch.key)
	if w == nil || w.starving == 0 || w.updateTurn == ch.turn || ch.op == opNone || ch.by == byTouch {
		return nil
	}
	return w.updateTurn
}

// applyInTurn is apply for a change that must wait for an updater.
func (m *mutation[K, V]) applyInTurn(s *shard[K, V], ch *change[K, V]) {
	m.refund()
	s.mu.Lock()
	turn := s.awaitedTurn(ch)
	s.mu.Unlock()
	if turn != nil {
		turn <- struct{}{}
		defer func() { <-turn }()
		ch.turn, m.now = turn, 0
	}
	m.apply(ch)
}
