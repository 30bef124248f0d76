package trace

import (
	"slices"

	"github.com/defter/defter"
)

// Replay gets each key in turn, and sets it if it misses. It returns the hits.
func Replay(requests []int32, get func(uint64) (struct{}, bool), set func(uint64, struct{})) (hits int) {
	for _, key := range requests {
		if _, ok := get(uint64(key)); ok {
			hits++
		} else {
			set(uint64(key), struct{}{})
		}
	}
	return hits
}

// HitRatio replays the trace through a new defter cache, and returns its hits in per cent.
// Now and then it tells progress how many more requests it has made.
func (t Trace) HitRatio(policy defter.Policy, capacity int, progress func(requests int)) (float64, error) {
	cache, err := defter.New(defter.Config[uint64, struct{}]{MaxEntries: capacity, Policy: policy})
	if err != nil {
		return 0, err
	}
	defer cache.Close() //nolint:errcheck // there is nothing to lose

	hits := 0
	set := func(key uint64, value struct{}) {
		if refusal := cache.Set(key, value); refusal != nil {
			err = refusal
		}
	}
	for part := range slices.Chunk(t.Requests, 1<<16) {
		hits += Replay(part, cache.Get, set)
		if err != nil {
			return 0, err
		}
		progress(len(part))
	}
	return t.percent(hits), nil
}

func (t Trace) percent(hits int) float64 { return 100 * float64(hits) / float64(len(t.Requests)) }
