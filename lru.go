package defter

import "github.com/defter/defter/internal/table"

// lru keeps a stripe's evictable entries in the exact order of their last use. It serves LRU and
// VolatileLRU, which differ only in what they protect.
type lru[K comparable, V any] struct {
	order list[extended[K, V], *extended[K, V]]
}

// byRecency reports whether a hit must take the stripe's lock to move the entry.
func (c *Cache[K, V]) byRecency() bool { return c.cfg.Policy == LRU || c.cfg.Policy == VolatileLRU }

func (p *lru[K, V]) admit(_ uint64, e *entry[K, V]) table.Word {
	p.order.push(extensionOf(e))
	return 0
}

func (p *lru[K, V]) use(e *entry[K, V], cell *table.Cell) { p.replace(e, e, cell) }

func (p *lru[K, V]) replace(old, e *entry[K, V], _ *table.Cell) {
	p.order.remove(extensionOf(old))
	p.order.push(extensionOf(e))
}

func (p *lru[K, V]) victim(spare *entry[K, V]) *entry[K, V] {
	for x := p.order.oldest; x != nil; x = x.newer {
		if &x.entry != spare {
			return &x.entry
		}
	}
	return nil
}

func (p *lru[K, V]) evicted(uint64, table.Word) {}

func (p *lru[K, V]) release(e *entry[K, V]) { p.order.remove(extensionOf(e)) }

// exactOrder returns the policy of a cache that has one order for all its entries, or nil.
func (c *Cache[K, V]) exactOrder() *lru[K, V] {
	if c.cfg.Policy != LRU || len(c.shards) > 1 {
		return nil
	}
	return c.shards[0].policy.(*lru[K, V])
}

// collect returns the stripe's entries from the oldest to the newest, and then the pinned.
func (p *lru[K, V]) collect(values *table.Table[K, V]) []*entry[K, V] {
	entries := make([]*entry[K, V], 0, values.Len())
	for x := p.order.oldest; x != nil; x = x.newer {
		entries = append(entries, &x.entry)
	}
	if len(entries) < values.Len() {
		for e := range values.All() {
			if extensionOf(e).pinned {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// Oldest returns the least recently used live entry that is not pinned, with no effect on the order.
// Only LRU with one shard keeps such an order; any other cache returns false.
func (c *Cache[K, V]) Oldest() (Entry[K, V], bool) {
	if p := c.exactOrder(); p != nil {
		s := &c.shards[0]
		s.mu.Lock()
		defer s.mu.Unlock()
		for x := p.order.oldest; x != nil; x = x.newer {
			if !c.clock.Reached(x.deadline.Load()) {
				return c.export(&x.entry), true
			}
		}
	}
	return Entry[K, V]{}, false
}
