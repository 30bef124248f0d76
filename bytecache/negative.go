package bytecache

import (
	"math"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/heapsize"
	"github.com/defter/defter/internal/table"
)

// negatives are one shard's negative entries, on the Go heap. They stay within the shard's part of what is set aside
// for them, first in, first out. The shard's lock guards them, and nil has none.
type negatives struct {
	table table.Table
	queue table.Queue
	held  int64 // the bytes of their keys and errors
}

type negative struct {
	err   error
	bytes int64
}

var negativeConfig = (&table.Config{
	Keys: names, Values: erased.TypeOf[negative](), Due: slot.Deadline, Columns: table.Order.Set(),
}).Init()

func (n *negatives) len() int {
	if n == nil {
		return 0
	}
	return n.table.Len()
}

func (n *negatives) bytes() int64 {
	if n == nil {
		return 0
	}
	return n.table.Bytes() + n.held
}

// find returns the error that answers for the key, or nil.
func (n *negatives) find(name erased.Key, c *clock.Clock) error {
	if n == nil {
		return nil
	}
	slot := n.table.Find(name)
	if !slot.Found() || c.Reached(slot.Deadline()) {
		return nil
	}
	return erased.At[negative](slot.Value()).err
}

func (n *negatives) forget(name erased.Key) {
	if n == nil {
		return
	}
	if slot := n.table.Find(name); slot.Found() {
		n.remove(slot)
	}
}

func (n *negatives) remove(slot slot) {
	n.unlink(slot)
	n.table.Trim(slot)
}

func (n *negatives) unlink(slot slot) {
	n.held -= erased.At[negative](slot.Value()).bytes
	n.queue.Remove(slot)
	n.table.Remove(slot)
}

// rememberLocked makes a negative entry of a load's answer, if that has a life and fits.
func (c *Cache) rememberLocked(loads *loads, l *load, a *answer) {
	deadline := clock.Add(c.clock.Now(), clock.Jitter(c.cfg.NegativeTTL, c.jitter))
	if a.opts != (Options{}) {
		deadline = min(deadline, c.deadlineOf(&a.opts))
	}
	entry := negative{a.err, heapsize.Alloc(int64(len(l.name.V)), false)}
	if a.err != ErrNotFound { //nolint:errorlint // only the very sentinel is shared
		entry.bytes += heapsize.Error(a.err)
	}
	limit := c.maxBytes / negativesShare / int64(len(c.shards))
	if deadline <= c.clock.Now() || entry.bytes+negativeConfig.EntryBytes() > limit {
		return
	}

	n := loads.negatives
	if n == nil {
		n = new(negatives)
		n.table.Init(negativeConfig)
		n.queue, loads.negatives = n.table.NewQueue(), n
	}
	n.forget(l.Key) // one that has expired
	slot := n.table.Insert(l.Key, erased.To(&erased.Var[negative]{V: entry}), deadline, table.Unranked)
	slot.Hasten(deadline)
	n.queue.Push(slot)
	n.held += entry.bytes
	for n.bytes() > limit {
		n.remove(n.queue.Oldest())
	}
	c.negativeSweeper.RingBy(clock.SweepAfter(deadline))
}

// sweepNegatives removes those that have expired. It holds a shard's lock for one segment at a time.
func (c *Cache) sweepNegatives() {
	for i := range c.shards {
		for from, more := uint64(0), true; more; more = from != 0 {
			from = c.sweepNegativeSegment(&c.shards[i], from)
		}
	}
}

func (c *Cache) sweepNegativeSegment(s *shard, from uint64) (next uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := c.loads[s.number].negatives
	if n.len() == 0 {
		return 0
	}
	next = n.table.Sweep(from, c.clock.Now(), math.MaxInt, n.unlink)
	if next == 0 {
		c.negativeSweeper.RingBy(clock.SweepAfter(n.table.Earliest()))
	}
	return next
}
