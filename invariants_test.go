package defter

import (
	"errors"
	"fmt"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

// audit is what a walk over a cache finds, to hold against what the cache has booked.
type audit struct {
	values    budget.Usage
	protected protection
	negatives budget.Usage
	overhead  int64
	faults    []error
}

func (a *audit) expect(ok bool, format string, args ...any) {
	if !ok {
		a.faults = append(a.faults, fmt.Errorf(format, args...))
	}
}

func (a *audit) agree(what string, found, booked any) {
	a.expect(found == booked, "%s: found %+v, booked %+v", what, found, booked)
}

// checkInvariants verifies a cache on which no call is under way.
func (c *Cache[K, V]) checkInvariants() error { return c.engine.checkInvariants() }

func (c *engine) checkInvariants() error {
	var a audit
	c.eachShard(func(s *shard) {
		due := min(s.auditValues(&a), s.auditNegatives(&a))
		a.expect(s.due.Load() <= due, "the shard would be swept late")
		a.expect(due >= never-int64(clock.SweepEvery) || c.sweeper.Next()-int64(clock.SweepEvery) <= due, "no sweep is set in time")
		a.expect(s.flights.Len()+s.watches.Len()+len(s.journals) == 0, "a flight, watch or journal was left behind")
	})
	booked := &c.capacity
	a.agree("room", a.values.Plus(a.negatives).Plus(budget.Usage{Bytes: a.overhead + booked.fixedBytes()}), booked.room.Used.Load())
	a.agree("negatives", a.negatives, booked.negatives.Used.Load())
	a.agree("protected", a.protected.Usage, booked.protected.Load())
	a.agree("protected tags", a.protected.tagBytes, booked.protectedTagBytes.Load())
	a.agree("overhead", a.overhead, booked.overhead.Load())
	a.expect(!booked.room.Overdrawn(), "a cap is exceeded")
	a.expect(!booked.awaited.Load(), "a writer is still waiting for room")
	return errors.Join(a.faults...)
}

func (s *shard) auditValues(a *audit) (due int64) {
	a.faults = append(a.faults, s.values.Check())
	var values budget.Usage
	var protected protection
	var scratch erased.Scratch
	due, tagged := never, 0
	for slot := range s.values.All() {
		attrs := s.attrsLocked(slot)
		key := slot.BorrowKey(&scratch)
		a.expect(s.values.Find(key) == slot, "%v is held twice", s.st.keys.Value(key.Ptr))
		a.expect(slot.Candidate() != s.st.protects(&attrs), "%v is wrongly protected", s.st.keys.Value(key.Ptr))
		a.agree("flags", attrs.flags(), slot.Label()&(pinnedFlag|taggedFlag))
		values, protected = values.Plus(usageOf(slot)), protected.plus(s.protectionLocked(slot))
		due = min(due, s.st.dueAt(&attrs))
		tagged += min(1, len(attrs.tags))
	}
	a.agree("the shard's bytes", values.Bytes, s.bytes)
	a.agree("the shard's protected entries", protected, s.protected)
	a.agree("tagged", tagged, s.tags.Len())
	a.values, a.protected = a.values.Plus(values), a.protected.plus(protected)
	if s.st.countsHeap() {
		a.overhead += s.values.Bytes() + s.tags.Bytes()
	}

	switch order := s.order.(type) {
	case *lru:
		a.agree("in the order", queueLen(order.queue), s.evictableLocked())
	case nearestDeadline:
		a.faults = append(a.faults, order.heap.Check(int(s.evictableLocked())))
	}
	return due
}

func (s *shard) auditNegatives(a *audit) (due int64) {
	n := s.negatives.Load()
	if n == nil {
		return never
	}
	a.faults = append(a.faults, n.table.Check())
	var used budget.Usage
	due, tagged := never, 0
	for slot := range n.table.All() {
		used = used.Plus(budget.Usage{Entries: 1, Bytes: slot.Attr(bytesColumn)})
		due = min(due, slot.Deadline())
		if isTagged(slot) {
			tagged++
		}
	}
	if s.st.countsHeap() {
		used.Bytes += n.tags.Bytes()
	}
	a.agree("the shard's negative entries", used, n.used)
	a.agree("negative entries queued", queueLen(n.queue), n.count.Load())
	a.agree("negative entries tagged", tagged, n.tags.Len())
	a.negatives = a.negatives.Plus(used)
	return due
}

func queueLen(q table.Queue) (n int64) {
	for range q.All {
		n++
	}
	return n
}

// attrsIn returns those of a key that is present.
func attrsIn[K comparable, V any](c *Cache[K, V], key K) attrs {
	k := keyOf(c, key)
	s := c.engine.shardOf(k.Hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.attrsLocked(s.values.Find(k))
}

func keyOf[K comparable, V any](c *Cache[K, V], key K) erased.Key {
	return c.engine.keys.Key(erased.To(&erased.Var[K]{V: key}))
}

// setHashMask gives an empty cache a bad hash.
func setHashMask[K comparable, V any](c *Cache[K, V], mask uint64) {
	e := &c.engine
	e.keys.HashMask, e.hits.Hasher.HashMask, e.loadingHits.Hasher.HashMask = mask, mask, mask
}

func remembersAbsence[K comparable, V any](c *Cache[K, V], key K) bool {
	k := keyOf(c, key)
	return c.engine.shardOf(k.Hash).remembered(k).notFound
}
