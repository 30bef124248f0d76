package defter

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/heapsize"
	"github.com/defter/defter/internal/table"
)

// An absence is a remembered failure to load a key: a negative entry, or an error under
// ErrorBackoff. Absences have a table of their own, so that an error can stand beside a stale value
// and the policy ranks values alone. They share a tenth of the caps, first in, first out.
type absence[K comparable] = table.Item[K, failure[K]]

type failure[K comparable] struct {
	err   error // ErrNotFound itself, for a negative entry
	bytes int64
	tags  *tagLink[K]
	key   *K

	links[failure[K]] // guarded by the stripe's lock
}

func (f *failure[K]) usage() usage { return usage{1, f.bytes} }

// absences are those of one stripe. Its methods accept nil, which is what a stripe starts with.
type absences[K comparable] struct {
	table table.Table[K, failure[K]]
	queue list[failure[K], *failure[K]] // guarded by the stripe's lock
	count atomic.Int64                  // written under the stripe's lock
}

// tinyCap is the entry cap below which a tenth is nothing, so absences use only free room.
const tinyCap = 10

func (c *Cache[K, V]) tiny() bool { return c.room.limit.entries.Load() < tinyCap }

func absentShare(limit usage) usage {
	if limit.entries >= tinyCap {
		limit.entries /= 10
	}
	limit.bytes /= 10
	return limit
}

// find needs no lock.
func (a *absences[K]) find(hash uint64, key K) (*absence[K], table.Slot[K, failure[K]]) {
	if a == nil {
		return nil, table.Slot[K, failure[K]]{}
	}
	return a.table.Find(hash, key)
}

func (a *absences[K]) usageOf(hash uint64, key K) usage {
	if found, _ := a.find(hash, key); found != nil {
		return found.Value.usage()
	}
	return usage{}
}

func (a *absences[K]) earliest() int64 {
	if a == nil {
		return never
	}
	return a.table.Earliest()
}

// remembered returns the error that answers for the key, or nil. It needs no lock.
func (c *Cache[K, V]) remembered(hash uint64, key K) error {
	if found, _ := c.shardOf(hash).absences.Load().find(hash, key); found != nil && !c.clock.Reached(found.Deadline) {
		return found.Value.err
	}
	return nil
}

// fail makes ch record a load's error, as far as the configuration asks. Options can tag a negative
// entry and shorten its life. It may run user code.
func (c *Cache[K, V]) fail(ch *change[K, V], err error, opts *Options) {
	ttl, deadline, tags := c.cfg.ErrorBackoff, int64(never), []string(nil)
	if errors.Is(err, ErrNotFound) {
		ch.erase, err = true, ErrNotFound
		ttl, tags = c.jittered(c.cfg.NegativeTTL), opts.Tags
		if opts.TTL != 0 || !opts.ExpiresAt.IsZero() {
			deadline = c.traitsFor(opts).deadline
		}
	}
	now := c.clock.Now()
	if deadline = min(deadline, clock.Add(now, ttl)); deadline <= now {
		return
	}

	a := &absence[K]{Key: ch.key, Deadline: deadline}
	a.Value = failure[K]{err: err, key: &a.Key, tags: newTagLinks(&a.Key, tags)}
	if c.scale != nil {
		a.Value.bytes = c.scale.absence + table.ItemBytes + c.scale.key(&a.Key) + c.scale.tagLink*a.Value.tags.count()
		if !ch.erase {
			a.Value.bytes += errorBytes(err)
		}
	}
	ch.absence = a
}

// errorBytes estimates the heap behind an error, whose type may hold anything, from its text.
func errorBytes(err error) int64 {
	bytes := heapsize.Boxed(err) + heapsize.Alloc(int64(len(fmt.Sprint(err))), false)
	if panicked, ok := errors.AsType[*PanicError](err); ok {
		bytes += int64(cap(panicked.Stack))
	}
	return bytes
}

// remember and forget are all that write to s.absences. They need s.mu.

func (m *mutation[K, V]) remember(s *shard[K, V], hash uint64, item *absence[K]) {
	a := s.absences.Load()
	if a == nil {
		a = new(absences[K])
		a.table.Config = &table.Config[K, failure[K]]{
			Hash: m.c.hash,
			Due:  func(item *absence[K]) int64 { return item.Deadline },
		}
		s.absences.Store(a)
	}
	m.accountAbsence(s, &item.Value, +1)
	a.queue.push(&item.Value)
	a.table.Insert(hash, item, 0, item.Deadline)
	m.c.sweepBy(s, item.Deadline)
}

func (m *mutation[K, V]) forget(s *shard[K, V], hash uint64, key K) {
	a := s.absences.Load()
	if item, slot := a.find(hash, key); item != nil {
		m.accountAbsence(s, &item.Value, -1)
		a.queue.remove(&item.Value)
		a.table.Remove(hash, slot)
	}
}

func (m *mutation[K, V]) accountAbsence(s *shard[K, V], f *failure[K], sign int64) {
	m.roomPurse.fill(f.usage().times(sign))
	m.absentPurse.fill(f.usage().times(sign))
	m.indexTags(s, f.tags, sign)
	s.absences.Load().count.Add(sign)
}

// forgetOldest reports whether the stripe had an absence. It needs s.mu.
func (m *mutation[K, V]) forgetOldest(s *shard[K, V]) bool {
	a := s.absences.Load()
	if a == nil || a.queue.oldest == nil {
		return false
	}
	key := *a.queue.oldest.key
	m.forget(s, m.c.hash(key), key)
	return true
}

// evictAbsence forgets the oldest absence of some stripe, trying first that of ch, if there is one.
func (m *mutation[K, V]) evictAbsence(ch *change[K, V]) bool {
	var first uint64
	if ch != nil {
		first = ch.hash
	}
	for _, least := range [...]int64{max(1, m.c.absent.used.entries.Load()>>m.c.stripeBits()/2), 1} {
		for s := range m.c.shardsFrom(first) {
			if a := s.absences.Load(); a == nil || a.count.Load() < least {
				continue
			}
			s.mu.Lock()
			forgot := m.forgetOldest(s)
			s.mu.Unlock()
			if forgot {
				return true
			}
		}
	}
	return false
}

// sweepAbsences forgets the stripe's absences that are due, releasing the lock between segments.
func (m *mutation[K, V]) sweepAbsences(s *shard[K, V]) {
	a := s.absences.Load()
	var due []*absence[K]
	for from, more := uint64(0), a != nil; more; more = from != 0 {
		s.mu.Lock()
		due, from = a.table.Overdue(from, m.time(), sweepAll, due[:0])
		for _, item := range due {
			m.forget(s, m.c.hash(item.Key), item.Key)
		}
		s.mu.Unlock()
		m.refund()
	}
}
