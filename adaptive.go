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
}

func newAdaptive[K comparable, V any](c *Cache[K, V], model *reuse.Model, stripe int) *adaptive[K, V] {
	s := &c.shards[stripe]
	return &adaptive[K, V]{cache: c, values: &s.values, model: model.NewStripe(stripe, &s.tick)}
}

func (p *adaptive[K, V]) admit(hash uint64, _ *entry[K, V]) table.Word {
	return p.model.Admit(table.Tag(hash), p.values.Ghosts(hash), p.cache.stripeCapacity())
}

func (p *adaptive[K, V]) use(_ *entry[K, V], cell *table.Cell) { p.model.Hit(cell) }

func (p *adaptive[K, V]) replace(_, e *entry[K, V], cell *table.Cell) { p.use(e, cell) }

func (p *adaptive[K, V]) victim(spare *entry[K, V]) *entry[K, V] {
	var sample table.Sample[K, V]
	p.values.Sample(&sample, spare)
	if len(sample.Words()) == 0 {
		return nil
	}
	var newest table.Word
	slot, ok := p.values.Newest()
	if ok && slot.Item() != spare {
		newest = slot.Cell().Load()
	}
	if i := p.model.Victim(sample.Words(), newest); i >= 0 {
		slot = sample.Slot(i)
	}
	return slot.Item()
}

func (p *adaptive[K, V]) evicted(hash uint64, word table.Word) {
	p.model.Evicted(word, p.values.MakeGhosts(hash))
}

func (p *adaptive[K, V]) release(*entry[K, V]) {}
