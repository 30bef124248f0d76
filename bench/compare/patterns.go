package main

import (
	"math/rand/v2"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/trace"
)

const (
	patternCapacity = 10_000
	phase           = 10 * patternCapacity // requests
	shifts          = 5
)

func (c *comparison) patterns() error {
	rs, err := c.interleave(turn{Measure: "patterns"}, contender.Caches, 1)
	if err != nil {
		return err
	}
	c.heading("Scans and shifts")
	c.paragraph(`The cache has 10,000 entries. In the scan, a hot set of 5,000 gets 100,000 uniform requests, and then 100,000 other keys
are read once each. In the shift, a working set of 9,000 is replaced every 100,000 requests, %d times. The rivals apply each
write before the next request.`, shifts)
	c.compete("Patterns", rs, highest, column{"Hot set left after the scan, %", "scan", "%.1f"}, column{"Hits on a shifting set, %", "shift", "%.1f"})
	return nil
}

type keyCache = contender.Cache[uint64, uint64]

func measurePatterns(t turn) (figures, error) {
	result := figures{}
	for name, pattern := range map[string]func(keyCache) float64{"scan": afterScan, "shift": whileShifting} {
		cache, err := contender.NewNumbers(t.Contender, contender.Config{Capacity: patternCapacity, InStep: true})
		if err != nil {
			return nil, err
		}
		result[name] = 100 * pattern(cache)
		cache.Close()
	}
	return result, nil
}

// afterScan returns the share of a hot set that outlives a scan.
func afterScan(cache keyCache) float64 {
	const hot = patternCapacity / 2
	requests := uniform(0, hot)
	for i := range int32(phase) {
		requests = append(requests, hot+i)
	}
	trace.Replay(requests, cache)
	return float64(held(cache, hot, func(i int) uint64 { return uint64(i) })) / hot
}

// whileShifting returns the hit ratio on the working sets after the first.
func whileShifting(cache keyCache) float64 {
	const size = patternCapacity * 9 / 10
	trace.Replay(uniform(0, size), cache)
	hits := 0
	for shift := range int32(shifts) {
		hits += trace.Replay(uniform((shift+1)*size, size), cache)
	}
	return float64(hits) / (shifts * phase)
}

// uniform returns a phase of requests for the n keys from first on.
func uniform(first, n int32) []int32 {
	random := rand.New(rand.NewPCG(1, uint64(first)))
	requests := make([]int32, phase)
	for i := range requests {
		requests[i] = first + random.Int32N(n)
	}
	return requests
}
