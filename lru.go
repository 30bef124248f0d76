package defter

import "github.com/defter/defter/internal/table"

// lru keeps a shard's evictable entries in the exact order of their last use. It serves LRU and
// VolatileLRU, which differ only in what they protect.
type lru[K comparable, V any] struct {
	unranked
	values *table.Table[K, V]
	queue  table.Queue[K, V]
}

func newLRU[K comparable, V any](values *table.Table[K, V]) *lru[K, V] {
	return &lru[K, V]{values: values, queue: values.NewQueue()}
}

func (p *lru[K, V]) add(slot table.Slot[K, V])    { p.queue.Push(slot) }
func (p *lru[K, V]) renew(slot table.Slot[K, V])  { p.queue.Renew(slot) }
func (p *lru[K, V]) remove(slot table.Slot[K, V]) { p.queue.Remove(slot) }
func (p *lru[K, V]) clear()                       {} // the queue lies in the table

func (p *lru[K, V]) victim(scope table.Scope[K, V]) table.Slot[K, V] {
	oldest := p.queue.Oldest()
	if oldest.Found() && oldest == scope.Spare {
		return p.queue.After(oldest)
	}
	return oldest
}

// scan visits the shard's entries from the oldest to the newest, and then the pinned.
func (p *lru[K, V]) scan(visit func(table.Slot[K, V])) {
	pinned := p.values.Len()
	for slot := range p.queue.All {
		visit(slot)
		pinned--
	}
	if pinned == 0 {
		return
	}
	for slot := range p.values.All() {
		if !slot.Candidate() {
			visit(slot)
		}
	}
}

// exactOrder returns the policy of a cache that has one order for all its entries, or nil.
func (st *storage[K, V]) exactOrder() *lru[K, V] {
	if st.cfg.Policy != LRU || len(st.shards) > 1 {
		return nil
	}
	return st.shards[0].order.(*lru[K, V])
}

// Oldest returns the least recently used live entry that is not pinned, with no effect on the order.
// Only LRU with one shard keeps such an order; any other cache returns false.
func (c *Cache[K, V]) Oldest() (Entry[K, V], bool) {
	p := c.exactOrder()
	if p == nil {
		return Entry[K, V]{}, false
	}
	s := &c.shards[0]
	s.mu.Lock()
	defer s.mu.Unlock()
	for slot := range p.queue.All {
		if s.within(slot, 0) {
			return c.export(slot.Key(), slot.Value(), deadlineOf(slot), false), true
		}
	}
	return Entry[K, V]{}, false
}
