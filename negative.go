package defter

import (
	"math"
	"sync/atomic"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/flight"
	"github.com/defter/defter/internal/table"
	"github.com/defter/defter/internal/tags"
)

// A failure is why a load gave no value.
type failure struct {
	err      error
	notFound bool // the key does not exist; otherwise the source failed
}

// classify may run user code.
func (st *storage) classify(err error) failure {
	if err == nil {
		return failure{}
	}
	notFound, err := flight.Classify[*PanicError](err, ErrNotFound, st.cfg.notFound)
	return failure{err: err, notFound: notFound}
}

// negatives are one shard's negative entries: the failures that answer for their keys, under NegativeTTL
// or ErrorBackoff. They have a table of their own, so that an error can stand beside a stale value and
// the policy ranks values alone. They leave first in, first out. Up to a tenth of the caps they may evict values, and
// beyond that they use only free room.
type negatives struct {
	table table.Table
	count atomic.Int64 // written under the shard's lock

	// Guarded by the shard's lock.
	queue   table.Queue
	tags    *tags.Index // nil until an entry has tags
	used    budget.Usage
	weighed bool // bytes are counted; fixed
}

// A negative is the value of a negative entry.
type negative struct {
	failure
	reloadAt int64 // when a loading hit asks again whether the key exists
}

var negativeType = erased.TypeOf[negative]()

func negativeConfig(values *table.Config, weighed bool) *table.Config {
	c := &table.Config{Keys: values.Keys, Values: negativeType, Texts: values.Texts, Due: table.Slot.Deadline, Columns: table.Order.Set()}
	if weighed {
		c.Columns |= bytesColumn.Set()
		c.FlatRate = true
	}
	return c.Init()
}

// remembered returns the failure that answers for the key. Without the lock it may miss one that is
// being written.
func (s *shard) remembered(key erased.Key) negative {
	n := s.negatives.Load()
	if n == nil {
		return negative{}
	}
	var f erased.Var[negative]
	deadline, cell := n.table.Get(key, erased.To(&f))
	if cell == nil || s.st.clock.Reached(deadline) {
		return negative{}
	}
	return f.V
}

// wantsReload reports whether a loading hit on the negative entry should start a reload.
func (n negative) wantsReload(c *clock.Clock) bool { return n.notFound && c.Reached(n.reloadAt) }

// fail makes ch record a load's failure, as far as the configuration asks. Options can tag a key that
// was not found, and shorten the time for which that is remembered.
func (m *moment) fail(ch *change, key erased.Ptr, f failure, opts *Options) {
	st := m.st
	ttl, deadline := st.cfg.errorBackoff, int64(never)
	if f.notFound {
		var given attrs
		m.resolve(&given, opts)
		deadline = bounded(deadline, given.notAfter)
		if opts.TTL != 0 || !opts.ExpiresAt.IsZero() {
			deadline = given.deadline
		}
		ch.op, ch.tags, ch.refreshAfter, ttl = opDelete, given.tags, given.refreshAfter, st.jittered(st.cfg.negativeTTL)
	} else {
		ch.reloadAt = clock.Add(m.time(), st.reloadPause())
	}

	deadline = min(deadline, clock.Add(m.time(), ttl))
	if deadline <= m.time() {
		return
	}
	if f.notFound {
		ch.reloadAt = st.reloadTime(deadline, m.planReload(&ch.attrs, deadline))
	}
	ch.deadline = deadline
	ch.failure = f
	if st.sizer != nil {
		ch.bytes = st.weighNegative(key, f.err)
	}
}

// reserveNegativeLocked is reserveLocked for a negative entry.
func (m *mutation) reserveNegativeLocked(s *shard, ch *change, key erased.Key, old table.Slot) blocker {
	c, n := &m.st.capacity, s.negatives.Load()
	need := budget.Usage{Entries: 1, Bytes: ch.bytes + s.st.maxTagBytes(ch.tags)}
	tooLarge := need.Bytes > max(1, c.negatives.Limit.Bytes.Load())
	if n != nil {
		need = need.Minus(n.usageLocked(key))
	}
	withinShare := !tooLarge && m.negativeRoom.Cover(&c.negatives, need)
	if old.Found() && ch.op == opDelete {
		need = need.Minus(usageOf(old))
	}
	hasRoom := m.room.Cover(&c.room, need)
	switch {
	case hasRoom:
		return unblocked
	case withinShare:
		return noRoom
	case tooLarge:
		return noVictims
	default:
		return noNegativeRoom
	}
}

// bookNegatives records what a step has added to a shard's negative entries, or taken from them.
func (m *mutation) bookNegatives(added budget.Usage) {
	m.room.Fill(added)
	m.negativeRoom.Fill(added)
}

// rememberLocked needs that the key has no negative entry.
func (s *shard) rememberLocked(m *mutation, ch *change, key erased.Key) {
	n := s.negatives.Load()
	if n == nil {
		n = &negatives{weighed: s.st.countsHeap()}
		n.table.Init(s.st.negativeConfig)
		n.queue = n.table.NewQueue()
		s.negatives.Store(n)
	}
	slot := n.table.Insert(key, erased.To(&erased.Var[negative]{V: negative{ch.failure, ch.reloadAt}}), ch.deadline, table.Unranked)
	n.table.SetAttr(slot, bytesColumn, ch.bytes)
	n.queue.Push(slot)
	added := budget.Usage{Entries: 1, Bytes: ch.bytes - n.tagBytesLocked()}
	if len(ch.tags) > 0 {
		if n.tags == nil {
			n.tags = s.st.tagConfig.NewIndex()
		}
		slot.SetLabel(taggedFlag)
		n.tags.Set(slot, key, ch.tags)
	}
	added.Bytes += n.tagBytesLocked()
	m.bookNegatives(n.addLocked(added))
	s.sweepByLocked(slot, ch.deadline)
}

// forgetAllLocked takes no longer for many negative entries than for few.
func (s *shard) forgetAllLocked(m *mutation) {
	if n := s.negatives.Load(); n != nil {
		s.negatives.Store(nil)
		m.bookNegatives(n.used.Negated())
	}
}

// evictNegative forgets the oldest negative entry of some shard. It tries that of the hash first.
func (m *mutation) evictNegative(first uint64) bool {
	c := &m.st.capacity
	for _, least := range [...]int64{max(1, c.negatives.Used.Entries.Load()>>c.shardBits/2), 1} {
		for s := range m.st.shardsFrom(first) {
			if n := s.negatives.Load(); n == nil || n.count.Load() < least {
				continue
			}
			s.mu.Lock()
			added := s.negatives.Load().forgetOldestLocked()
			s.counts.negativeEvictions += uint64(-added.Entries)
			s.mu.Unlock()
			m.bookNegatives(added)
			if added.Entries != 0 {
				return true
			}
		}
	}
	return false
}

// The methods below that change something return what they add to the usage, for the caller to book.

func (n *negatives) addLocked(added budget.Usage) budget.Usage {
	n.used = n.used.Plus(added)
	n.count.Store(n.used.Entries)
	return added
}

func (n *negatives) tagBytesLocked() int64 {
	if !n.weighed {
		return 0
	}
	return n.tags.Bytes()
}

// usageLocked returns the least that forgetting the key would free.
func (n *negatives) usageLocked(key erased.Key) budget.Usage {
	if slot := n.table.Find(key); slot.Found() {
		return usageOf(slot)
	}
	return budget.Usage{}
}

// pauseReloadsLocked accepts nil.
func (n *negatives) pauseReloadsLocked(key erased.Key, until int64) {
	if n == nil {
		return
	}
	if slot := n.table.Find(key); slot.Found() {
		paused := erased.Var[negative]{V: *erased.At[negative](slot.Value())}
		paused.V.reloadAt = max(paused.V.reloadAt, until)
		slot.Overwrite(erased.To(&paused), slot.Deadline())
	}
}

// attrsLocked returns what a reload of the key's negative entry keeps.
func (n *negatives) attrsLocked(key erased.Key) *attrs {
	a := new(attrs)
	if slot := n.table.Find(key); slot.Found() && isTagged(slot) {
		a.tags = n.tags.Names(slot)
	}
	return a
}

// earliestLocked accepts nil.
func (n *negatives) earliestLocked() int64 {
	if n == nil {
		return never
	}
	return n.table.Earliest()
}

func (n *negatives) unlinkLocked(slot table.Slot) budget.Usage {
	added := usageOf(slot).Negated()
	if isTagged(slot) {
		added.Bytes -= n.tagBytesLocked()
		n.tags.Remove(slot)
		added.Bytes += n.tagBytesLocked()
	}
	n.queue.Remove(slot)
	n.table.Remove(slot)
	return n.addLocked(added)
}

// removeLocked accepts the zero Slot.
func (n *negatives) removeLocked(slot table.Slot) (added budget.Usage) {
	if slot.Found() {
		added = n.unlinkLocked(slot)
		n.table.Trim(slot)
	}
	return added
}

func (n *negatives) forgetLocked(key erased.Key) budget.Usage {
	return n.removeLocked(n.table.Find(key))
}

// forgetOldestLocked accepts nil.
func (n *negatives) forgetOldestLocked() budget.Usage {
	if n == nil {
		return budget.Usage{}
	}
	return n.removeLocked(n.queue.Oldest())
}

// sweepLocked forgets those that are due in the segment of the hash, and returns the next hash.
func (n *negatives) sweepLocked(hash uint64, now int64) (added budget.Usage, next uint64) {
	next = n.table.Sweep(hash, now, math.MaxInt, func(slot table.Slot) { added = added.Plus(n.unlinkLocked(slot)) })
	return added, next
}
