package recency

import "slices"

// A Ref names an entry, until the next removal. The entries are numbered from 1 with no gap, and 0 names none.
type Ref uint32

// An Index is the part of a List that needs no types. It chains the entries by their hashes, and orders them.
type Index struct {
	buckets []Ref  // the first of each chain; a power of two, and at least two for each entry
	nodes   []node // by Ref

	Uses   Ring
	Writes Ring // nil unless the List keeps that order too
}

type node struct {
	hash uint32
	next Ref // in its chain
}

const minBuckets = 8

func (x *Index) reset(withWrites bool) {
	*x = Index{buckets: make([]Ref, minBuckets), nodes: make([]node, 1), Uses: make(Ring, 1)}
	if withWrites {
		x.Writes = make(Ring, 1)
	}
}

// Len returns the number of entries.
func (x *Index) Len() int { return len(x.nodes) - 1 }

func (x *Index) bucket(hash uint32) *Ref { return &x.buckets[hash&uint32(len(x.buckets)-1)] }

func (x *Index) chain(r Ref, hash uint32) {
	first := x.bucket(hash)
	x.nodes[r] = node{hash, *first}
	*first = r
}

func (x *Index) unchain(r Ref) {
	link := x.bucket(x.nodes[r].hash)
	for *link != r {
		link = &x.nodes[*link].next
	}
	*link = x.nodes[r].next
}

func (x *Index) rehash(buckets int) {
	x.buckets = make([]Ref, buckets)
	for r := Ref(1); int(r) < len(x.nodes); r++ {
		x.chain(r, x.nodes[r].hash)
	}
}

// add makes a new entry the newest.
func (x *Index) add(hash uint32) Ref {
	if 2*x.Len() == len(x.buckets) {
		x.rehash(2 * len(x.buckets))
	}
	r := Ref(len(x.nodes))
	x.nodes = append(x.nodes, node{})
	x.chain(r, hash)
	x.Uses = x.Uses.add()
	if x.Writes != nil {
		x.Writes = x.Writes.add()
	}
	return r
}

// reuse is remove and add, for a new entry that takes the Ref of the old.
func (x *Index) reuse(r Ref, hash uint32) {
	x.unchain(r)
	x.chain(r, hash)
	x.Uses.Renew(r)
	if x.Writes != nil {
		x.Writes.Renew(r)
	}
}

// remove gives r to the entry that had the last Ref. It reports whether it has given back memory, as the caller then should.
func (x *Index) remove(r Ref) (shrank bool) {
	last := Ref(x.Len())
	x.unchain(r)
	if r != last {
		x.unchain(last)
		x.chain(r, x.nodes[last].hash)
	}
	x.nodes, x.Uses = x.nodes[:last], x.Uses.remove(r)
	if x.Writes != nil {
		x.Writes = x.Writes.remove(r)
	}
	if len(x.buckets) == minBuckets || 8*x.Len() >= len(x.buckets) {
		return false
	}
	x.nodes, x.Uses, x.Writes = slices.Clone(x.nodes), slices.Clone(x.Uses), slices.Clone(x.Writes)
	x.rehash(len(x.buckets) / 2)
	return true
}

// A Ring has the neighbours of each entry in an order. The element 0 lies between the newest and the oldest.
type Ring []struct{ older, newer Ref }

// Oldest returns 0 if there are no entries.
func (g Ring) Oldest() Ref { return g[0].newer }

// After returns the next newer entry, or 0.
func (g Ring) After(r Ref) Ref { return g[r].newer }

// Renew makes the entry the newest.
func (g Ring) Renew(r Ref) {
	g.unlink(r)
	g.link(r)
}

func (g Ring) link(r Ref) {
	newest := g[0].older
	g[r].older, g[r].newer = newest, 0
	g[newest].newer, g[0].older = r, r
}

func (g Ring) unlink(r Ref) {
	at := g[r]
	g[at.older].newer, g[at.newer].older = at.newer, at.older
}

func (g Ring) add() Ring {
	g = append(g, g[0])
	g.link(Ref(len(g) - 1))
	return g
}

func (g Ring) remove(r Ref) Ring {
	g.unlink(r)
	last := Ref(len(g) - 1)
	if r != last {
		g[r] = g[last]
		g[g[r].older].newer, g[g[r].newer].older = r, r
	}
	return g[:last]
}
