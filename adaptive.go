package defter

import (
	"github.com/defter/defter/internal/reuse"
	"github.com/defter/defter/internal/table"
)

// adaptive evicts, from a sample, the entry that promises the fewest hits. Package reuse learns
// what each kind of entry promises; this file joins it to a stripe's table.
type adaptive[K comparable, V any] struct {
	cache  *Cache[K, V]
	values *table.Table[K, V]
	model  *reuse.Stripe

	lightest, heaviest int64 // of the entries so far, if bytes are counted; guarded by the stripe's lock
}

func newAdaptive[K comparable, V any](c *Cache[K, V], model *reuse.Model, stripe int) *adaptive[K, V] {
	s := &c.shards[stripe]
	return &adaptive[K, V]{cache: c, values: &s.values, model: model.NewStripe(stripe, &s.tick), lightest: noLimit}
}

func (p *adaptive[K, V]) admit(hash uint64, e *entry[K, V]) table.Word {
	p.noteWeight(e)
	return p.model.Admit(hash, p.values.Ghosts(hash), p.cache.stripeCapacity())
}

func (p *adaptive[K, V]) use(_ *entry[K, V], cell *table.Cell) { p.model.Hit(cell) }

func (p *adaptive[K, V]) replace(_, e *entry[K, V], cell *table.Cell) {
	p.noteWeight(e)
	p.model.Hit(cell)
}

func (p *adaptive[K, V]) noteWeight(e *entry[K, V]) {
	if p.cache.scale == nil {
		return
	}
	// Hits read p, so it is written only when it must be.
	if weight := *weightOf(e); weight < p.lightest || weight > p.heaviest {
		p.lightest, p.heaviest = min(p.lightest, weight), max(p.heaviest, weight)
	}
}

// sizeMatters reports whether a sample is worth weighing, which costs a cache miss for each entry:
// only if sizes differ, and it is bytes that the cache is short of.
func (p *adaptive[K, V]) sizeMatters() bool {
	room := &p.cache.room
	return p.heaviest/2 > p.lightest && room.used.entries.Load() < room.limit.entries.Load()
}

func (p *adaptive[K, V]) victim(spare *entry[K, V]) *entry[K, V] {
	var newest table.Word
	slot, ok := p.values.Newest()
	if ok && slot.Item() != spare {
		newest = slot.Cell().Load()
	}
	weigh := p.sizeMatters()
	if !weigh && p.model.Rejects(newest) {
		return slot.Item()
	}

	var sample table.Sample[K, V]
	p.values.Sample(&sample, spare)
	if len(sample.Words()) == 0 {
		return nil
	}
	var sizes []float32
	if weigh {
		sizes = make([]float32, 1+len(sample.Words()), 1+table.MaxSample)
		if newest != 0 {
			sizes[0] = float32(*weightOf(slot.Item()))
		}
		for i := range sample.Words() {
			sizes[1+i] = float32(*weightOf(sample.Slot(i).Item()))
		}
	}
	if i := p.model.Victim(sample.Words(), newest, sizes); i >= 0 {
		slot = sample.Slot(i)
	}
	return slot.Item()
}

func (p *adaptive[K, V]) evicted(hash uint64, word table.Word) {
	p.model.Evicted(word, p.values.MakeGhosts(hash))
}

func (p *adaptive[K, V]) release(*entry[K, V]) {}
