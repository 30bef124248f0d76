package defter

import (
	"sync/atomic"

	"github.com/defter/defter/internal/table"
)

// lfu evicts the least used of a sample. A word's state is its entry's use count, and its stamp is
// when that count was last faded. Counts halve each time the shard takes in four times the keys it
// holds. An evicted key's count is kept as a ghost, so a newly popular key can build one up while
// the old favourites still fill the cache.
type lfu struct {
	capacity *capacity
	values   *table.Table
	now      atomic.Uint32 // written under the shard's lock

	progress int // toward the next tick; guarded by the shard's lock
}

const (
	lfuTicksPerTurnover = 4
	lfuHalfLife         = 4 * lfuTicksPerTurnover
	lfuMaxCount         = table.States - 1
)

func newLFU(c *capacity, values *table.Table) *lfu {
	values.Tick.Store(table.StampMask + 1) // no stamp equals it, so every hit counts
	return &lfu{capacity: c, values: values}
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

func (p *lfu) admit(hash uint64, _ int64) table.Word {
	p.progress += lfuTicksPerTurnover
	if capacity := p.capacity.perShard(); p.progress >= capacity {
		p.now.Add(uint32(min(p.progress/capacity, lfuTicksPerTurnover)))
		p.progress %= capacity
	}
	word, now := table.GhostOf(hash), p.now.Load()
	if ghosts := p.values.Ghosts(hash); ghosts != nil {
		for i, ghost := range ghosts {
			if ghost.SameKey(word) {
				ghosts[i] = 0
				return counted(ghost, now)
			}
		}
	}
	return word.With(1, now)
}

func (p *lfu) hit(cell *table.Cell) {
	w := cell.Load()
	if revised := counted(w, p.now.Load()); w.State() != 0 && revised != w {
		cell.Revise(w, revised)
	}
}

func (p *lfu) victim(scope table.Scope) (victim table.Slot) {
	now, least := p.now.Load(), ^uint32(0)
	var sample table.Sample
	p.values.Sample(&sample, scope)
	for i, word := range sample.Words() {
		if w := worth(word, now); w < least {
			victim, least = sample.Slot(i), w
		}
	}
	// During a scan this finds a key used once, even in a sample of favourites.
	if newest := p.values.Newest(); scope.Allows(newest) && worth(newest.Cell().Load(), now) < least {
		victim = newest
	}
	if victim.Found() {
		ghost, ghosts := p.values.Ghost(victim)
		*leastWorth(ghosts, now) = ghost
	}
	return victim
}

// leastWorth returns the ghost to replace. If that were the oldest, keys that are too many for their set
// and come in turn would push each other out, and none would ever build up a count.
func leastWorth(ghosts *table.Ghosts, now uint32) *table.Word {
	least := &ghosts[0]
	for i, ghost := range ghosts {
		if ghost == 0 {
			return &ghosts[i]
		}
		if worth(ghost, now) < worth(*least, now) {
			least = &ghosts[i]
		}
	}
	return least
}
