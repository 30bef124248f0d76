package defter

import (
	"errors"
	"math"
	"sync/atomic"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/heapsize"
	"github.com/defter/defter/internal/table"
	"github.com/defter/defter/internal/tags"
)

// A failure is why a load gave no value.
type failure struct {
	err      error
	notFound bool // the key does not exist; otherwise the source failed
}

// classify may run user code.
func (r *rules[K, V]) classify(err error) failure {
	if err == nil {
		return failure{}
	}
	if _, panicked := errors.AsType[*PanicError](err); panicked { // whatever it wraps
		return failure{err: err}
	}
	if errors.Is(err, ErrNotFound) {
		return failure{err: err, notFound: true}
	}
	if r.cfg.NotFound != nil && r.cfg.NotFound(err) {
		return failure{err: notFoundError{err}, notFound: true}
	}
	return failure{err: err}
}

// negatives are one shard's negative entries: the failures that answer for their keys, under NegativeTTL
// or ErrorBackoff. They have a table of their own, so that an error can stand beside a stale value and
// the policy ranks values alone. They share a tenth of the caps, first in, first out.
type negatives[K comparable] struct {
	table table.Table[K, failure]
	count atomic.Int64 // written under the shard's lock

	// Guarded by the shard's lock.
	queue table.Queue[K, failure]
	tags  *tags.Index[K] // nil until an entry has tags
	used  budget.Usage

	// Fixed.
	hash      func(K) uint64
	tagConfig *tags.Config[K]
	weighed   bool
}

// negativeBytes is a flat rate for a negative entry's share of its table.
func negativeBytes[K comparable]() int64 {
	return table.ItemBytes(&table.Config[K, failure]{Columns: table.Order.Set() | bytesColumn.Set()})
}

func (r *rules[K, V]) newNegatives() *negatives[K] {
	n := &negatives[K]{hash: r.hash, tagConfig: r.tagConfig, weighed: r.sizer != nil}
	n.table.Init(&table.Config[K, failure]{Hash: r.hash, Due: table.Slot[K, failure].Deadline, Columns: table.Order.Set()})
	n.queue = n.table.NewQueue()
	return n
}

// remembered returns the failure that answers for the key. Without the lock it may miss one that is
// being written.
func (s *shard[K, V]) remembered(hash uint64, key K) failure {
	if n := s.negatives.Load(); n != nil {
		if f, deadline, cell := n.table.Get(hash, key); cell != nil && !s.clock.Reached(deadline) {
			return f
		}
	}
	return failure{}
}

// fail makes ch record a load's failure, as far as the configuration asks. Options can tag a key that
// was not found, and shorten the time for which that is remembered.
func (r *rules[K, V]) fail(m *moment, ch *change[K, V], f failure, opts *Options) {
	ttl, deadline := r.cfg.ErrorBackoff, int64(never)
	if f.notFound {
		var given attrs
		m.resolve(&given, opts)
		deadline = bounded(deadline, given.notAfter)
		if opts.TTL != 0 || !opts.ExpiresAt.IsZero() {
			deadline = given.deadline
		}
		ch.op, ch.tags, ttl = opDelete, given.tags, r.jittered(r.cfg.NegativeTTL)
	} else if r.reloadsInBackground() {
		ch.reloadAt = clock.Add(m.time(), r.reloadPause())
	}

	ch.deadline = min(deadline, clock.Add(m.time(), ttl))
	if ch.deadline <= m.time() {
		return
	}
	ch.failure = f
	if r.sizer != nil {
		ch.bytes = r.sizer.negative + measure(r.sizer.key, ch.key)
		if f.err != ErrNotFound { //nolint:errorlint // only the very sentinel is shared
			ch.bytes += heapsize.Error(f.err)
		}
	}
}

// reserveNegative is reserve for a negative entry. It needs s.mu.
func (m *mutation[K, V]) reserveNegative(s *shard[K, V], ch *change[K, V], old table.Slot[K, V]) blocker {
	c, n := &m.st.capacity, s.negatives.Load()
	need := budget.Usage{Entries: 1, Bytes: ch.bytes + s.maxTagBytes(ch.tags)}
	if !need.Within(c.negatives.Limit.Load()) {
		return noVictims
	}
	if n != nil {
		need = need.Minus(n.usageOf(ch.hash, ch.key))
	}
	covered := m.negativeRoom.Cover(&c.negatives, need)
	if !covered {
		return noNegativeRoom
	}
	if old.Found() && ch.op == opDelete {
		need = need.Minus(usageOf(old))
	}
	covered = m.room.Cover(&c.room, need)
	if !covered {
		return noRoom
	}
	return unblocked
}

// bookNegatives records what a step has added to a shard's negative entries, or taken from them.
func (m *mutation[K, V]) bookNegatives(added budget.Usage) {
	m.room.Fill(added)
	m.negativeRoom.Fill(added)
}

// remember needs s.mu, and that the key has no negative entry.
func (s *shard[K, V]) remember(m *mutation[K, V], ch *change[K, V]) {
	n := s.negatives.Load()
	if n == nil {
		n = s.newNegatives()
		s.negatives.Store(n)
	}
	slot := n.table.Insert(ch.hash, ch.key, ch.failure, ch.deadline, table.Unranked)
	n.table.SetAttr(slot, bytesColumn, ch.bytes)
	n.queue.Push(slot)
	added := budget.Usage{Entries: 1, Bytes: ch.bytes}
	if len(ch.tags) > 0 {
		slot.SetLabel(taggedFlag)
		added.Bytes += n.setTags(ch.key, ch.tags)
	}
	m.bookNegatives(n.add(added))

	slot.Hasten(ch.deadline)
	if ch.deadline < s.due.Load() {
		m.st.setDue(s, ch.deadline)
	}
}

// forgetAll takes no longer for many negative entries than for few. It needs s.mu.
func (s *shard[K, V]) forgetAll(m *mutation[K, V]) {
	if n := s.negatives.Load(); n != nil {
		s.negatives.Store(nil)
		m.bookNegatives(n.used.Negated())
	}
}

// evictNegative forgets the oldest negative entry of some shard. It tries that of ch first, if there
// is one.
func (m *mutation[K, V]) evictNegative(ch *change[K, V]) bool {
	var first uint64
	if ch != nil {
		first = ch.hash
	}
	c := &m.st.capacity
	for _, least := range [...]int64{max(1, c.negatives.Used.Entries.Load()>>c.shardBits/2), 1} {
		for s := range m.st.shardsFrom(first) {
			if n := s.negatives.Load(); n == nil || n.count.Load() < least {
				continue
			}
			s.mu.Lock()
			added := s.negatives.Load().forgetOldest()
			s.mu.Unlock()
			m.bookNegatives(added)
			if added.Entries != 0 {
				return true
			}
		}
	}
	return false
}

// The methods below need the shard's lock. Those that change something return what they add to the
// usage, for the caller to book.

func (n *negatives[K]) add(added budget.Usage) budget.Usage {
	n.used = n.used.Plus(added)
	n.count.Store(n.used.Entries)
	return added
}

func (n *negatives[K]) setTags(key K, names []string) (addedBytes int64) {
	if n.tags == nil {
		n.tags = n.tagConfig.NewIndex()
	}
	before := n.tags.Bytes()
	n.tags.Set(n.hash(key), key, names)
	if !n.weighed {
		return 0
	}
	return n.tags.Bytes() - before
}

// usageOf returns the least that forgetting the key would free.
func (n *negatives[K]) usageOf(hash uint64, key K) budget.Usage {
	if slot := n.table.Find(hash, key); slot.Found() {
		return budget.Usage{Entries: 1, Bytes: slot.Attr(bytesColumn)}
	}
	return budget.Usage{}
}

// earliest accepts nil.
func (n *negatives[K]) earliest() int64 {
	if n == nil {
		return never
	}
	return n.table.Earliest()
}

func (n *negatives[K]) unlink(slot table.Slot[K, failure]) budget.Usage {
	added := budget.Usage{Entries: -1, Bytes: -slot.Attr(bytesColumn)}
	if isTagged(slot) {
		added.Bytes += n.setTags(slot.Key(), nil)
	}
	n.queue.Remove(slot)
	n.table.Remove(slot)
	return n.add(added)
}

// remove accepts the zero Slot.
func (n *negatives[K]) remove(slot table.Slot[K, failure]) (added budget.Usage) {
	if slot.Found() {
		added = n.unlink(slot)
		n.table.Trim(slot)
	}
	return added
}

func (n *negatives[K]) forget(hash uint64, key K) budget.Usage {
	return n.remove(n.table.Find(hash, key))
}

// forgetOldest accepts nil.
func (n *negatives[K]) forgetOldest() budget.Usage {
	if n == nil {
		return budget.Usage{}
	}
	return n.remove(n.queue.Oldest())
}

// sweep forgets those that are due in the segment of the hash, and returns the next hash.
func (n *negatives[K]) sweep(hash uint64, now int64) (added budget.Usage, next uint64) {
	next = n.table.Sweep(hash, now, math.MaxInt, func(slot table.Slot[K, failure]) { added = added.Plus(n.unlink(slot)) })
	return added, next
}
