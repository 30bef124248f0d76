package forecast

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"
)

const (
	turnRequests = 100_000
	firstTurns   = 100
)

// BenchmarkCost reports a cache's throughput with a forecast over that without, on all cores. The two take
// turns, and the ratio is of their total times, so it includes the forecast's rests and its work between. The
// first turns are reported apart, since a new forecast has an allowance saved up.
func BenchmarkCost(b *testing.B) {
	for _, entries := range []int{1000, 10_000, 100_000, 1_000_000} {
		for _, traffic := range []struct {
			name string
			keys [2]int // in alternate phases, as multiples of the cap
		}{
			{"hits", [2]int{1, 1}},
			{"churn", [2]int{10, 10}},
			{"changing", [2]int{1, 10}},
		} {
			b.Run(fmt.Sprintf("%d/%s", entries, traffic.name), func(b *testing.B) {
				requests := draw(entries, traffic.keys)
				without := &contestant{cache: newCache(b, config{MaxEntries: entries})}
				with := &contestant{cache: newCache(b, config{MaxEntries: entries, Forecast: true})}
				unit := "first-ratio"
				for turn := 0; b.Loop(); turn++ {
					if turn == firstTurns {
						unit = "ratio"
						without.took, with.took = 0, 0
					}
					without.turn(requests)
					with.turn(requests)
					b.ReportMetric(float64(without.took)/float64(with.took), unit)
				}
			})
		}
	}
}

// draw returns Zipf requests, in phases of 20 for each entry.
func draw(entries int, keys [2]int) []int32 {
	random := rand.New(rand.NewPCG(1, 2))
	var phases [2]*rand.Zipf
	for i := range phases {
		phases[i] = rand.NewZipf(random, 1.01, 1, uint64(keys[i]*entries-1))
	}
	requests := make([]int32, max(40*entries, 4_000_000))
	for i := range requests {
		requests[i] = int32(phases[i/(20*entries)%2].Uint64())
	}
	return requests
}

type contestant struct {
	*cache
	next int
	took time.Duration
}

// turn shares the next requests among the cores.
func (c *contestant) turn(requests []int32) {
	part, cores := requests[c.next:][:turnRequests], runtime.GOMAXPROCS(0)
	c.next = (c.next + turnRequests) % len(requests)

	start := time.Now()
	var all sync.WaitGroup
	for core := range cores {
		all.Go(func() {
			for _, key := range part[core*turnRequests/cores : (core+1)*turnRequests/cores] {
				fetch(c.cache, key)
			}
		})
	}
	all.Wait()
	c.took += time.Since(start)
}
