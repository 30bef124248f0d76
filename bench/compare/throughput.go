package main

import (
	"bytes"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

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
how many of the keys occur in it. large-ttl takes half as many rounds as the others, rounded up.

In churn-bytes, values have %d to %d bytes, uniformly, and are cut from one string so that making them costs nothing.
defter has MaxBytes. The rivals are told the length of each key and value, and so hold more entries. The plain LRUs have no such cap.`,
		workload.ShortestValue, workload.LongestValue)
	if c.docs != "" { // counting the keys takes longer than a quick comparison
		c.paragraph("%s", strings.TrimSpace(describe(workloads).String()))
	}
	c.paragraph(`defter's speed over that of the fastest of each kind, first with its statistics off, and then on, as they are by default.
The last column is how much longer a request takes with them.`)
	c.table(c.speedRatios(workloads, measured))

	speeds, bars := table{{"Million requests a second"}}, chart{
		file: "throughput", title: "Throughput (higher is better)", unit: "million requests a second",
	}
	for _, w := range workloads {
		speeds[0], bars.groups = append(speeds[0], w.Name), append(bars.groups, w.Name)
	}
	for _, library := range libraries(c.entrants(workload.ChurnTTL.Contenders())) {
		row, s := []string{library}, series{name: library}
		for _, w := range workloads {
			speed := measured[w].library(library, "speed", highest).samples["speed"]
			row, s.values = append(row, speed.format("%.1f")), append(s.values, speed.median())
		}
		speeds, bars.series = append(speeds, row), append(bars.series, s)
	}
	c.chart(bars)
	c.table(speeds)

	for _, w := range workloads {
		if w.Keys <= w.Capacity {
			continue
		}
		c.show("\n" + w.Name + " with its hit ratios, since a cache may drop writes to keep up:\n")
		c.table(measured[w].table(column{"Million requests a second", "speed", "%.1f"}, column{"Hits, %", "hits", "%.1f"},
			column{"Bytes allocated per request", "garbage", "%.0f"}))
		c.contestFor(contender.Defter, measured[w], highest, column{w.Name + ": hits, %", "hits", "%.1f"})
	}
	return nil
}

func describe(workloads []workload.Workload) table {
	t := table{{"Workload", "Keys", "Stream", "Keys drawn", "Capacity", "Overwrites"}}
	for _, w := range workloads {
		stream, capacity := w.Stream(), count(w.Capacity)
		if w.MaxBytes > 0 {
			capacity = fmt.Sprintf("%d MiB", w.MaxBytes/mebibyte)
		}
		t = append(t, []string{w.Name, count(w.Keys), count(stream.Len()), count(stream.Distinct()), capacity, fmt.Sprintf("%d%%", 25*w.Overwrites)})
	}
	return t
}

// speedRatios also records the losses.
func (c *comparison) speedRatios(workloads []workload.Workload, measured map[workload.Workload]results) table {
	t := table{{"Workload", "× rival", "× plain LRU", "With statistics: × rival", "× plain LRU", "Their cost"}}
	for _, w := range workloads {
		rs := measured[w]
		rival, plain := rs.class(contender.Rival, "speed", highest), rs.class(contender.PlainLRU, "speed", highest)
		off, on := rs.ours("speed"), rs.of(contender.DefterStats).median("speed")
		t = append(t, []string{
			w.Name, number("%.2f ("+rival.Name+")", off/rival.median("speed")), number("%.2f ("+plain.Name+")", off/plain.median("speed")),
			number("%.2f", on/rival.median("speed")), number("%.2f", on/plain.median("speed")), number("%+.0f%%", 100*(off/on-1)),
		})
		c.contest(rs, highest, column{w.Name + ": million requests a second", "speed", "%.1f"})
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
