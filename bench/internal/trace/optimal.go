package trace

import "math/bits"

// Optimal returns Belady's bound in per cent: the hits of a cache that knows the future. When it is
// over its capacity it drops the key whose next request is furthest off, which may be the new one.
func (t Trace) Optimal(capacity int) float64 {
	// A cached key is known by the position of its next request.
	cached := newPositions(len(t.Requests))
	hits, held := 0, 0
	for i, next := range t.nextRequests() {
		if cached.has(i) {
			cached.remove(i)
			hits++
			held--
		}
		if next == never {
			continue
		}
		cached.add(int(next))
		if held < capacity {
			held++
		} else {
			cached.remove(cached.last())
		}
	}
	return t.percent(hits)
}

// never can stand for no next request, because position 0 follows nothing.
const never = 0

// nextRequests returns, for each request, the position of the next one for its key, if that is a lookup.
// Nothing is gained by keeping a key until it is set or deleted, and a delete leaves nothing to keep.
func (t Trace) nextRequests() []int32 {
	next := make([]int32, len(t.Requests))
	upcoming := make([]int32, t.Distinct)
	for i := len(t.Requests) - 1; i >= 0; i-- {
		key := t.Requests[i]
		next[i], upcoming[key] = upcoming[key], int32(i)
		switch at(t.Ops, uint64(i)) {
		case Get:
		case Set:
			upcoming[key] = never
		case Delete:
			next[i], upcoming[key] = never, never
		}
	}
	return next
}

// positions is a set of numbers that finds its largest in a few steps. Level 0 has a bit for each
// number, and each level above has a bit for each word below that is not zero. The top is one word.
type positions [][]uint64

func newPositions(n int) positions {
	var p positions
	for len(p) == 0 || n > 1 {
		n = (n + 63) / 64
		p = append(p, make([]uint64, n))
	}
	return p
}

func (p positions) has(i int) bool { return p[0][i/64]&(1<<(i%64)) != 0 }

func (p positions) add(i int) {
	for _, level := range p {
		level[i/64] |= 1 << (i % 64)
		i /= 64
	}
}

func (p positions) remove(i int) {
	for _, level := range p {
		level[i/64] &^= 1 << (i % 64)
		if i /= 64; level[i] != 0 {
			return
		}
	}
}

// last returns the largest number in a set that is not empty.
func (p positions) last() int {
	i := 0
	for depth := len(p) - 1; depth >= 0; depth-- {
		i = i*64 + bits.Len64(p[depth][i]) - 1
	}
	return i
}
