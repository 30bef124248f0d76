package main

import (
	"bytes"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

// speedTargets are multiples of the fastest rival and the fastest plain LRU. Zero is no target.
var speedTargets = map[workload.Workload]struct{ rival, plain float64 }{
	workload.Read:     {1.7, 2},
	workload.ReadTTL:  {1.7, 2},
	workload.MixedTTL: {2, 1},
	workload.WriteTTL: {1.7, 0},
	workload.ChurnTTL: {1.5, 1},
	workload.LargeTTL: {1.2, 1.2},
}

func (c *comparison) throughput() error {
	var workloads []workload.Workload
	measured := map[workload.Workload]results{}
	for _, w := range workload.All {
		if !c.workloads.has(w.Name) {
			continue
		}
		rounds := c.rounds
		if w == workload.LargeTTL {
			rounds = (rounds + 1) / 2 // filling takes far longer than the turn
		}
		rs, err := c.interleave(turn{Measure: "throughput", Workload: w, Duration: c.duration}, w.Contenders(), rounds)
		if err != nil {
			return err
		}
		workloads, measured[w] = append(workloads, w), rs
	}

	c.heading("Throughput")
	c.paragraph(`Keys and values are 25-byte strings. Requests come from a Zipf(1.01) stream drawn in advance, in which
every key is a copy of the stored one. There is one goroutine per core, and a miss is followed by a Set. The TTL is an
hour, except in read, which has none. A client that reaches the end of the stream begins it again, and Keys drawn is
how many of the keys occur in it. The last two columns divide defter's speed by that of the fastest of each kind.
large-ttl takes half as many rounds as the others, rounded up.`)
	c.table(c.speedRatios(workloads, measured))

	speeds, bars := table{{"Million requests a second"}}, chart{
		file: "throughput", title: "Throughput (higher is better)", unit: "million requests a second",
	}
	for _, w := range workloads {
		speeds[0], bars.groups = append(speeds[0], w.Name), append(bars.groups, w.Name)
	}
	for _, library := range libraries(c.entrants(workload.Read.Contenders())) {
		row, s := []string{library}, series{name: library}
		for _, w := range workloads {
			speed := measured[w].library(library, "speed", highest).samples["speed"]
			row, s.values = append(row, speed.format("%.1f")), append(s.values, speed.median())
		}
		speeds, bars.series = append(speeds, row), append(bars.series, s)
	}
	c.chart(bars)
	c.table(speeds)

	if rs := measured[workload.ChurnTTL]; rs != nil {
		c.paragraph(`Speed under churn means little without the hit ratio, since a cache may drop writes to keep up. These are
the turns of churn-ttl, in every configuration:`)
		c.table(rs.table(column{"Million requests a second", "speed", "%.1f"}, column{"Hits, %", "hits", "%.1f"},
			column{"Bytes allocated per request", "garbage", "%.0f"}))
		c.contest(rs, highest, column{"churn-ttl: hits, %", "hits", "%.1f"})
	}
	if rs := measured[workload.ReadTTL]; rs != nil {
		stats := rs.library(contender.DefterStats.Library, "speed", highest)
		c.show(fmt.Sprintf("\nWith its statistics on, defter serves %s million requests a second in read-ttl.\n", stats.samples["speed"].format("%.1f")))
		c.atMost("read-ttl: cost of statistics", "%.1f%%", 100*(1-stats.median("speed")/rs.ours("speed")), 20)
	}
	return nil
}

// speedRatios judges the speed targets.
func (c *comparison) speedRatios(workloads []workload.Workload, measured map[workload.Workload]results) table {
	t := table{{"Workload", "Keys", "Stream", "Keys drawn", "Capacity", "Overwrites", "× fastest rival", "× fastest plain LRU"}}
	for _, w := range workloads {
		ratio := func(class contender.Class, kind string, goal float64) string {
			fastest := measured[w].class(class, "speed", highest)
			times := measured[w].ours("speed") / fastest.median("speed")
			if goal > 0 {
				c.atLeast(fmt.Sprintf("%s: speed over the fastest %s", w.Name, kind), "%.2f×", times, goal)
			}
			return number("%.2f ("+fastest.Name+")", times)
		}
		c.contest(measured[w], highest, column{w.Name + ": million requests a second", "speed", "%.1f"})
		stream := w.Stream()
		t = append(t, []string{
			w.Name, count(w.Keys), count(stream.Len()), count(stream.Distinct()), count(w.Capacity), fmt.Sprintf("%d%%", 25*w.Overwrites),
			ratio(contender.Rival, "rival", speedTargets[w].rival), ratio(contender.PlainLRU, "plain LRU", speedTargets[w].plain),
		})
	}
	return t
}

// count writes a number in units of 1,024, or of its square if that loses nothing.
func count(n int) string {
	if n%(1<<20) == 0 {
		return fmt.Sprintf("%dM", n>>20)
	}
	return fmt.Sprintf("%dK", n>>10)
}

// warmClients returns the clients of a cache that has filled and seen some of its traffic.
func warmClients(t turn) ([]*workload.Client, error) {
	percent := debug.SetGCPercent(-1) // collecting during the set-up would only take time
	_, clients, err := t.Workload.Stream().Start(t.Contender)
	if err != nil {
		return nil, err
	}
	// The heap will double before the next collection. Touching that much now keeps the page faults
	// of a new process out of the turn, where only the caches that allocate would pay for them.
	if w := t.Workload; w.Overwrites > 0 || w.Keys > w.Capacity {
		runtime.KeepAlive(bytes.Repeat([]byte{1}, int(memStats().HeapAlloc)))
	}
	runtime.GC()
	debug.SetGCPercent(percent)
	workload.Together(clients, func(c *workload.Client) { c.Send(1 << 19 / len(clients)) })
	return clients, nil
}

func measureThroughput(t turn) (figures, error) {
	clients, err := warmClients(t)
	if err != nil {
		return nil, err
	}
	before, start := memStats(), time.Now()
	requests, misses := workload.Together(clients, func(c *workload.Client) {
		for more := true; more; more = time.Since(start) < t.Duration {
			c.Send(1024)
		}
	})
	elapsed := time.Since(start)
	return figures{
		"speed":   float64(requests) / elapsed.Seconds() / 1e6,
		"hits":    100 * (1 - float64(misses)/float64(requests)),
		"garbage": float64(memStats().TotalAlloc-before.TotalAlloc) / float64(requests),
	}, nil
}

func memStats() *runtime.MemStats {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return &stats
}
