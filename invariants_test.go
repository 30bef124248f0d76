package defter

import (
	"errors"
	"fmt"

	"github.com/defter/defter/internal/table"
)

// audit is what a walk over a cache finds, to hold against what the cache has booked.
type audit struct {
	room, absent, protected     usage
	overhead, protectedOverhead int64
	faults                      []error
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
func (c *Cache[K, V]) checkInvariants() error {
	var a audit
	c.eachShard(func(_ *mutation[K, V], s *shard[K, V]) { c.auditShard(&a, s) })
	if c.scale == nil {
		a.overhead, a.protectedOverhead = 0, 0
	}
	a.agree("room", a.room.plus(a.absent).plus(usage{bytes: a.overhead}), c.room.used.load())
	a.agree("absent", a.absent, c.absent.used.load())
	a.agree("protected", a.protected, c.protected.load())
	a.agree("overhead", a.overhead, c.overhead.Load())
	a.agree("protected overhead", a.protectedOverhead, c.protected.overhead.Load())
	a.expect(!c.room.overdrawn(), "a cap is exceeded")
	a.expect(!c.absent.overdrawn(), "absences exceed their share")
	return errors.Join(a.faults...)
}

func (c *Cache[K, V]) auditShard(a *audit, s *shard[K, V]) {
	a.faults = append(a.faults, s.values.Check())
	a.overhead += s.values.Bytes()
	var evictable, links int64
	due := int64(never)
	for e := range s.values.All() {
		a.room = a.room.plus(c.usageOf(e))
		links += tagsOf(e).count()
		due = min(due, c.dueOf(e))
		_, slot := s.values.Find(c.hash(e.Key), e.Key)
		a.expect((slot.Cell().Load().State() != 0) == (!c.protects(e) && !c.ordered), "%v is wrongly marked", e.Key)
		if c.protects(e) {
			a.protected = a.protected.plus(c.usageOf(e))
			a.protectedOverhead += c.worstOverhead(tagsOf(e))
		} else {
			evictable++
		}
	}
	a.agree("evictable", evictable, s.evictable)
	if c.ordered {
		a.agree("in the policy's order", int64(auditOrder(a, s.policy)), evictable)
	}

	if all := s.absences.Load(); all != nil {
		a.faults = append(a.faults, all.table.Check())
		for item := range all.table.All() {
			a.absent = a.absent.plus(item.Value.usage())
			links += item.Value.tags.count()
			due = min(due, item.Deadline)
		}
		a.agree("absences queued", length(&all.queue), all.table.Len())
		a.agree("absences", int64(all.table.Len()), all.count.Load())
	}
	if s.tags != nil {
		a.faults = append(a.faults, s.tags.heads.Check())
		for head := range s.tags.heads.All() {
			a.expect(head.Value.oldest != nil, "tag %q has no entries", head.Key)
			a.overhead += c.headBytes(head.Key)
			links -= int64(length(&head.Value))
		}
	}
	a.expect(links == 0, "%d tags are not in the index", links)
	a.expect(s.due.Load() <= due, "the stripe would be swept late")
	a.expect(due >= table.Never-sweepEvery || c.sweeper.next.Load()-sweepEvery <= due, "no sweep is set in time")
	a.expect(s.flights.empty() && len(s.savers.all) == 0, "a flight or a saver was left behind")
}

func auditOrder[K comparable, V any](a *audit, p policy[K, V]) int {
	if p, ok := p.(*lru[K, V]); ok {
		return length(&p.order)
	}
	heap := p.(*nearestDeadline[K, V]).heap
	for i, x := range heap {
		a.expect(int(x.index) == i && !heap.Less(i, (i-1)/2), "%v is out of place in the heap", x.Key)
	}
	return len(heap)
}

func length[T any, P interface {
	*T
	neighbours() *links[T]
}](l *list[T, P]) (n int) {
	for x := l.oldest; x != nil; x = P(x).neighbours().newer {
		n++
	}
	return n
}
