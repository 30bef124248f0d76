package main

import (
	"fmt"
	"math"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/defter/defter/bench/internal/contender"
)

const million = 1_000_000

// growthStops are the sizes at which the heap is measured. The first is where timing starts.
var growthStops = []int{1 * million, 2 * million, 4 * million, 7 * million, 10 * million}

func (c *comparison) growth() error {
	growing := []contender.Contender{contender.Defter, contender.Otter, contender.OtterCoarse, contender.Xsync}
	rs, err := c.interleave(turn{Measure: "growth"}, growing, 1)
	if err != nil {
		return err
	}
	// otter queues writes, so its stalls are more than resizing.
	stalls, err := c.interleave(turn{Measure: "stalls"}, []contender.Contender{contender.Defter, contender.Xsync}, 1)
	if err != nil {
		return err
	}

	c.heading("Growth from 1M to 10M entries")
	c.paragraph(`One goroutine sets new uint64 pairs, with a TTL, in a cache that has room for all and was not presized. otter stands
for the rivals. The plain LRUs are left out, since the fast ones allocate everything in advance. Each contender grows once, so
these times have no spread to show, and are rough. This is the live heap, in bytes per entry:`)
	var columns []column
	var sizes []float64
	for _, stop := range growthStops {
		columns = append(columns, column{millions(stop), millions(stop), "%.1f"})
		sizes = append(sizes, rs.ours(millions(stop)))
	}
	c.table(rs.table(columns...))
	c.paragraph(`The times include a reading of the clock, and whatever the collector and the machine did meanwhile. The collector's share
is its processor time during the growth. The last column is the time that one collection takes at 10M entries.`)
	c.compete("Growth", rs, lowest, column{"Set, ns", "set", "%.0f"}, column{"Slowest Set, ms", "slowest", "%.1f"},
		column{"Get at 10M, ns", "get", "%.0f"}, column{"Collector, ns per Set", "gc", "%.0f"}, column{"One collection, ms", "collection", "%.0f"})
	c.paragraph(`To tell resizing from the pauses of the collector and the machine, the growth is repeated %d times with the collector off,
and cut into stretches of %d Sets. A table that resizes at a given size stalls in the same stretch every time, and the
machine does not. So each stretch counts with the least of its slowest Sets.`, stallPasses, stretch)
	c.table(stalls.table(column{"Slowest Set of all, ms", "any", "%.2f"}, column{"Slowest Set that recurs, ms", "recurring", "%.2f"}))

	c.atMost("Growth: most bytes per entry over least", "%.2f×", slices.Max(sizes)/slices.Min(sizes), 1.1)
	c.atMost("Growth: slowest Set that recurs", "%.2f ms", stalls.ours("recurring"), 1)
	return nil
}

func millions(n int) string { return fmt.Sprintf("%dM", n/million) }

// A grower adds keys to a cache.
type grower struct {
	contender.Cache[uint64, uint64]
	size int
}

// newGrower leaves a margin, since some caches evict a little before they are full.
func newGrower(who contender.Contender) (*grower, error) {
	cache, err := contender.NewNumbers(who, contender.Config{Capacity: 11 * million, TTL: time.Hour, Grow: true})
	return &grower{Cache: cache}, err
}

// growTo returns the time of the slowest Set.
func (g *grower) growTo(size int) (slowest time.Duration) {
	start := time.Now()
	for last := time.Duration(0); g.size < size; g.size++ {
		g.Set(uint64(g.size), 0)
		now := time.Since(start)
		slowest, last = max(slowest, now-last), now
		if g.size%contender.SettleEvery == 0 {
			g.Settle()
			last = time.Since(start)
		}
	}
	return slowest
}

func measureGrowth(t turn) (figures, error) {
	before := liveHeap()
	g, err := newGrower(t.Contender)
	if err != nil {
		return nil, err
	}
	defer g.Close()

	result := figures{}
	var growing, slowest, collecting, collection time.Duration
	for i, stop := range growthStops {
		start, collected := time.Now(), collectorTime()
		stall := g.growTo(stop)
		g.Settle()
		if i > 0 {
			growing, slowest = growing+time.Since(start), max(slowest, stall)
			collecting += collectorTime() - collected
		}
		start = time.Now()
		result[millions(stop)] = (liveHeap() - before) / float64(stop)
		collection = time.Since(start) / 2
	}
	sets := float64(g.size - growthStops[0])
	result["set"], result["gc"] = float64(growing)/sets, float64(collecting)/sets
	result["slowest"], result["collection"] = milliseconds(slowest), milliseconds(collection)

	start := time.Now()
	found := held(g.Cache, million, func(i int) uint64 { return uint64(i) * 2654435761 % uint64(g.size) })
	result["get"] = float64(time.Since(start)) / million
	if found < million*99/100 {
		return nil, fmt.Errorf("only %d of a million keys were kept", found)
	}
	return result, nil
}

const (
	stallPasses = 3
	stretch     = 2000
)

func measureStalls(t turn) (figures, error) {
	debug.SetGCPercent(-1)
	first, last := growthStops[0], growthStops[len(growthStops)-1]
	least := slices.Repeat([]time.Duration{math.MaxInt64}, (last-first)/stretch)
	var slowest time.Duration
	for range stallPasses {
		liveHeap() // frees the last pass's cache
		g, err := newGrower(t.Contender)
		if err != nil {
			return nil, err
		}
		g.growTo(first)
		for i := range least {
			stall := g.growTo(g.size + stretch)
			least[i], slowest = min(least[i], stall), max(slowest, stall)
		}
		g.Close()
	}
	return figures{"any": milliseconds(slowest), "recurring": milliseconds(slices.Max(least))}, nil
}

// collectorTime is the processor time of all the collections that have ended.
func collectorTime() time.Duration {
	total := []metrics.Sample{{Name: "/cpu/classes/gc/total:cpu-seconds"}}
	metrics.Read(total)
	return time.Duration(total[0].Value.Float64() * float64(time.Second))
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
