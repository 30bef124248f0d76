package recency

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// The list grows and shrinks through several sizes of index, with hashes that often collide.
func TestAListKeepsBothOrders(t *testing.T) {
	const size = 300
	var l List[int, int]
	l.Init(size, true, nil)
	var uses, writes []int
	without := func(keys []int, key int) []int { return slices.DeleteFunc(keys, func(k int) bool { return k == key }) }
	rng := rand.New(rand.NewPCG(1, 0))
	for step := range 12_000 {
		key, draining := rng.IntN(2*size), step/1500%2 == 1
		if draining && len(uses) > 0 {
			key = uses[rng.IntN(len(uses))]
		}
		hash := l.Hash(key / 3)
		r := l.Find(key, hash)
		if (r != 0) != slices.Contains(uses, key) || r != 0 && l.At(r).Value != -key {
			t.Fatalf("step %d: key %d has the entry %v", step, key, l.At(r))
		}
		switch {
		case draining && rng.IntN(3) > 0:
			l.Remove(r)
			uses, writes = without(uses, key), without(writes, key)
		case r != 0:
			l.Index.Uses.Renew(r)
			uses = append(without(uses, key), key)
		default:
			if len(uses) == size {
				uses, writes = uses[1:], without(writes, uses[0])
			}
			l.Insert(key, hash, -key)
			uses, writes = append(uses, key), append(writes, key)
		}

		var written []int
		for r := l.Index.Writes.Oldest(); r != 0; r = l.Index.Writes.After(r) {
			written = append(written, l.At(r).Key)
		}
		if !slices.Equal(l.Keys(), uses) || !slices.Equal(written, writes) {
			t.Fatalf("step %d: got the orders %v and %v, want %v and %v", step, l.Keys(), written, uses, writes)
		}
		if room := max(cap(l.entries), cap(l.Index.nodes), cap(l.Index.Writes), len(l.Index.buckets)); room > 10*len(uses)+16 {
			t.Fatalf("step %d: %d entries have room for %d", step, len(uses), room)
		}
	}
}
