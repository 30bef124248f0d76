package trace

import (
	"slices"

	"github.com/defter/defter"
	"github.com/defter/defter/bench/internal/contender"
)

// Replay gets each key in turn, and sets it if it misses. It returns the hits.
func Replay(requests []int32, cache contender.Cache[uint64, uint64]) (hits int) {
	for _, key := range requests {
		if _, ok := cache.Get(uint64(key)); ok {
			hits++
		} else {
			cache.Set(uint64(key), 0)
		}
	}
	return hits
}

// A Player is a kind of cache to replay a trace through.
type Player struct {
	Who    contender.Contender
	Policy defter.Policy // if Who is defter; it must be able to evict entries that have no deadline
}

// HitRatio replays the trace through a new cache, and returns its hits in per cent.
// Now and then it tells progress how many more requests it has made.
func (t Trace) HitRatio(p Player, capacity int, progress func(requests int)) (float64, error) {
	// Some peers allocate for their whole capacity at once, and room beyond the keys is never used.
	capacity = min(capacity, max(2*t.Distinct, 1000))
	cache, err := contender.NewNumbers(p.Who, contender.Config{Capacity: capacity, Policy: p.Policy, InStep: true})
	if err != nil {
		return 0, err
	}
	defer cache.Close()

	hits := 0
	for part := range slices.Chunk(t.Requests, 1<<16) {
		hits += Replay(part, cache)
		progress(len(part))
	}
	return t.percent(hits), nil
}

func (t Trace) percent(hits int) float64 { return 100 * float64(hits) / float64(len(t.Requests)) }
