package defter

import (
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

// lru keeps a shard's evictable entries in the exact order of their last use. It serves LRU and
// VolatileLRU, which differ only in what they protect.
type lru struct {
	unranked
	values *table.Table
	queue  table.Queue
}

func newLRU(values *table.Table) *lru {
	return &lru{values: values, queue: values.NewQueue()}
}

func (p *lru) add(slot table.Slot)    { p.queue.Push(slot) }
func (p *lru) renew(slot table.Slot)  { p.queue.Renew(slot) }
func (p *lru) remove(slot table.Slot) { p.queue.Remove(slot) }
func (p *lru) clear()                 {} // the queue lies in the table

func (p *lru) victim(scope table.Scope) table.Slot {
	oldest := p.queue.Oldest()
	if oldest.Found() && oldest == scope.Spare {
		return p.queue.After(oldest)
	}
	return oldest
}

// scan visits the shard's entries from the oldest to the newest, and then the pinned.
func (p *lru) scan(visit func(table.Slot)) {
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
func (st *storage) exactOrder() *lru {
	if st.cfg.policy != LRU || len(st.shards) > 1 {
		return nil
	}
	return st.shards[0].order.(*lru)
}

// oldest copies the least recently used live entry that is not pinned, if the cache has an exact order.
func (st *storage) oldest(key, value erased.Ptr) (deadline int64, ok bool) {
	p := st.exactOrder()
	if p == nil {
		return 0, false
	}
	s := st.shards[0]
	s.mu.Lock()
	defer s.mu.Unlock()
	for slot := p.queue.Oldest(); slot.Found(); slot = p.queue.After(slot) {
		if s.withinLocked(slot, 0) {
			slot.CopyKey(key)
			slot.CopyValue(value)
			return deadlineOf(slot), true
		}
	}
	return 0, false
}
