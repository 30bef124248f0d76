package autosize

import (
	"math"
	"runtime/metrics"
)

// memory is a reading of the runtime's figures, in bytes.
type memory struct {
	limit       int64 // GOMEMLIMIT
	live        int64 // what the last collection marked
	overhead    int64 // what counts toward the limit, and is not for heap objects: stacks and metadata
	collections int64
}

func (m memory) limited() bool { return m.limit != math.MaxInt64 }

func readMemory() memory {
	samples := []metrics.Sample{
		{Name: "/gc/gomemlimit:bytes"},
		{Name: "/gc/heap/live:bytes"},
		{Name: "/gc/cycles/total:gc-cycles"},
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/unused:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	return memory{
		limit:       value(0),
		live:        value(1),
		collections: value(2),
		overhead:    value(3) - value(4) - value(5) - value(6) - value(7),
	}
}

const (
	// liveShare is how much of the heap's room may be live. The collector needs the rest for garbage: with
	// a third, it runs as often as GOGC=50 would make it.
	liveShare = 2.0 / 3
	// The budget is at least this much of the limit, and ignores changes that are smaller.
	grain = 1.0 / 64
	// How much of a fall in the rest of the heap is believed at each reading: half of it within a second.
	recovery = 0.035
)

// A heap turns readings of the process's memory into a budget.
type heap struct {
	last   memory
	cached int64 // the caches' bytes at the last reading
	peak   int64 // the most of their bytes that the next collection may mark
	marked int64 // the live heap outside the caches, at the last collection
	rest   int64 // the same, but slow to fall
	budget int64
}

func newHeap(now memory) *heap {
	h := &heap{last: now, marked: now.live, rest: now.live}
	h.budget = h.room()
	return h
}

// observe returns the budget, given what the caches hold now.
func (h *heap) observe(now memory, cached int64) int64 {
	h.peak = max(h.peak, cached)
	if now.collections != h.last.collections {
		// What the caches gave up during or after the collection was marked all the same, so their part
		// is known only within bounds. The estimate moves no further than those force it to.
		least, most := now.live-h.peak, now.live-min(cached, h.cached)
		h.marked = max(0, least, min(h.marked, most))
		h.peak = max(cached, h.cached) // the next collection may have begun already
	}
	if !now.limited() { // the program has lifted it, perhaps for a moment
		now.limit = h.last.limit
	}
	h.last, h.cached = now, cached
	h.rest = max(h.marked, h.rest-int64(recovery*float64(h.rest-h.marked)))
	if room := h.room(); math.Abs(float64(room-h.budget)) >= grain*float64(now.limit) {
		h.budget = room
	}
	return h.budget
}

// discount notes what a smaller budget has evicted. Left in the peak, it would hide as much growth in the
// rest of the heap just when that is growing.
func (h *heap) discount(evicted int64) {
	h.cached -= evicted
	h.peak -= evicted
}

// adopt returns the budget once a cache that holds so many bytes is no longer of the rest of the heap.
func (h *heap) adopt(bytes int64) int64 {
	h.cached += bytes
	h.peak += bytes
	h.marked, h.rest = max(0, h.marked-bytes), max(0, h.rest-bytes)
	h.budget = h.room()
	return h.budget
}

func (h *heap) room() int64 {
	limit := float64(h.last.limit)
	return int64(max(liveShare*(limit-float64(h.last.overhead))-float64(h.rest), grain*limit))
}
