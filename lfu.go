package defter

import (
	"sync/atomic"

	"github.com/defter/defter/internal/table"
)

// lfu evicts the least used of a sample. A word's state is its entry's use count, and its stamp is
// when that count was last faded. Counts halve each time the stripe takes in four times the keys it
// holds. An evicted key's count is kept as a ghost, so a newly popular key can build one up while
// the old favourites still fill the cache.
type lfu[K comparable, V any] struct {
	cache  *Cache[K, V]
	values *table.Table[K, V]
	now    atomic.Uint32 // written under the stripe's lock

	progress int // toward the next tick; guarded by the stripe's lock
}

const (
	lfuTicksPerTurnover = 4
	lfuHalfLife         = 4 * lfuTicksPerTurnover
	lfuMaxCount         = table.States - 1
)

func newLFU[K comparable, V any](c *Cache[K, V], stripe int) *lfu[K, V] {
	s := &c.shards[stripe]
	s.tick.Store(table.StampMask + 1) // no stamp equals it, so every hit counts
	return &lfu[K, V]{cache: c, values: &s.values}
}

// counted returns the word after one more use. At the highest count it is unchanged, so the hottest
// keys cause no writes.
func counted(w table.Word, now uint32) table.Word {
	halvings := w.Age(now) / lfuHalfLife
	return w.With(min(w.State()>>halvings+1, lfuMaxCount), w.Stamp()+halvings*lfuHalfLife)
}

// worth orders words by faded count, and then by age.
func worth(w table.Word, now uint32) uint32 {
	age := w.Age(now)
	return w.State()<<8>>(age/lfuHalfLife)<<16 | (table.StampMask - age)
}

func (p *lfu[K, V]) admit(hash uint64, _ *entry[K, V]) table.Word {
	capacity := p.cache.stripeCapacity()
	if p.progress += lfuTicksPerTurnover; p.progress >= capacity {
		p.now.Add(uint32(min(p.progress/capacity, lfuTicksPerTurnover)))
		p.progress %= capacity
	}
	tag, now := table.Tag(hash), p.now.Load()
	if ghosts := p.values.Ghosts(hash); ghosts != nil {
		for i, ghost := range ghosts {
			if ghost != 0 && ghost.SameTag(tag) {
				ghosts[i] = 0
				return counted(ghost, now)
			}
		}
	}
	return tag.With(1, now)
}

func (p *lfu[K, V]) use(_ *entry[K, V], cell *table.Cell) {
	if w := cell.Load(); w.State() != 0 {
		if revised := counted(w, p.now.Load()); revised != w {
			cell.Revise(w, revised)
		}
	}
}

func (p *lfu[K, V]) replace(_, e *entry[K, V], cell *table.Cell) { p.use(e, cell) }

func (p *lfu[K, V]) victim(spare *entry[K, V]) *entry[K, V] {
	var victim *entry[K, V]
	now, least := p.now.Load(), ^uint32(0)
	consider := func(slot table.Slot[K, V]) {
		if w := worth(slot.Cell().Load(), now); w < least && slot.Item() != spare {
			victim, least = slot.Item(), w
		}
	}
	var sample table.Sample[K, V]
	p.values.Sample(&sample, spare)
	for i := range sample.Words() {
		consider(sample.Slot(i))
	}
	// During a scan this finds a key used once, even in a sample of favourites.
	if slot, ok := p.values.Newest(); ok {
		consider(slot)
	}
	return victim
}

// evicted overwrites the oldest ghost, by shifting the set along.
func (p *lfu[K, V]) evicted(hash uint64, word table.Word) {
	ghosts := p.values.MakeGhosts(hash)
	copy(ghosts[1:], ghosts[:])
	ghosts[0] = word
}

func (p *lfu[K, V]) release(*entry[K, V]) {}
