package main

import (
	"bytes"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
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
		rs, err := c.interleave(turn{Measure: "throughput", Workload: w, Duration: c.duration, Alone: true}, w.Contenders(), rounds)
		if err != nil {
			return err
		}
		workloads, measured[w] = append(workloads, w), rs
	}

	c.heading("Throughput")
	c.paragraph(`Requests come from a Zipf(1.01) stream, drawn in advance, and a miss is followed by a Set. Keys and values are 25-byte
strings, or uint64s in read-int and churn-int. In churn-bytes, values are slices of %d to %d bytes. There the rivals count only
keys and values, and so hold more entries.`,
		workload.ShortestValue, workload.LongestValue)
	c.table(describe(workloads))
	c.paragraph(`defter's speed over the fastest of each kind, on all cores and with one goroutine. Background work may use every core.`)
	c.table(c.speedRatios(workloads, measured))

	libraries := libraries(c.entrants(workload.Read.Contenders()))
	c.chart(speedChart(libraries, workloads, measured))
	c.table(byLibrary(column{"Million requests a second", "speed", "%.1f"}, libraries, workloads, measured))

	churns := slices.DeleteFunc(workloads, func(w workload.Workload) bool { return !w.Evicts() })
	if len(churns) == 0 {
		return nil
	}
	libraries = slices.DeleteFunc(libraries, func(name string) bool { return name == contender.Xsync.Library })
	c.paragraph("A cache may drop writes to keep up, which shows in its hits.")
	c.table(byLibrary(column{"Hits, %", "hits", "%.1f"}, libraries, churns, measured))
	c.table(byLibrary(column{"Bytes allocated per request", "garbage", "%.0f"}, libraries, churns[:1], measured))
	for _, w := range churns {
		c.contest(measured[w], highest, column{w.Name + ": hits, %", "hits", "%.1f"})
	}
	return nil
}

// byLibrary has a row for each workload, with a figure of each library's fastest configuration.
func byLibrary(col column, libraries []string, workloads []workload.Workload, measured map[workload.Workload]results) table {
	t := table{append([]string{col.title}, libraries...)}
	for _, w := range workloads {
		row := []string{w.Name}
		for _, library := range libraries {
			row = append(row, measured[w].library(library, "speed", highest).samples[col.figure].format(col.verb))
		}
		t = append(t, row)
	}
	return t
}

func speedChart(libraries []string, workloads []workload.Workload, measured map[workload.Workload]results) chart {
	bars := chart{file: "throughput", title: "Throughput (higher is better)", unit: "million requests a second"}
	for _, w := range workloads {
		bars.groups = append(bars.groups, w.Name)
	}
	for _, library := range libraries {
		s := series{name: library}
		for _, w := range workloads {
			s.values = append(s.values, measured[w].library(library, "speed", highest).median("speed"))
		}
		bars.series = append(bars.series, s)
	}
	return bars
}

func describe(workloads []workload.Workload) table {
	t := table{{"Workload", "Keys", "Of them requested", "Capacity", "Overwrites", "TTL"}}
	for _, w := range workloads {
		capacity, ttl := count(w.Capacity), "-"
		if w.MaxBytes > 0 {
			capacity = fmt.Sprintf("%d MiB", w.MaxBytes/mebibyte)
		}
		if w.TTL > 0 {
			ttl = strings.TrimSuffix(w.TTL.String(), "0m0s")
		}
		t = append(t, []string{w.Name, count(w.Keys), count(w.Distinct()), capacity, fmt.Sprintf("%d%%", 25*w.Overwrites), ttl})
	}
	return t
}

// speedRatios also records the losses.
func (c *comparison) speedRatios(workloads []workload.Workload, measured map[workload.Workload]results) table {
	t := table{{"Workload", "× rival", "× plain LRU", "One goroutine: × rival", "× plain LRU", "Million a second"}}
	for _, w := range workloads {
		rs, row := measured[w], []string{w.Name}
		for _, figure := range []string{"speed", "alone"} {
			for _, class := range []contender.Class{contender.Rival, contender.PlainLRU} {
				best := rs.class(class, figure, highest)
				row = append(row, number("%.2f ("+best.Name+")", rs.ours(figure)/best.median(figure)))
			}
		}
		t = append(t, append(row, rs.of(contender.Defter).samples["alone"].format("%.1f")))
		c.contest(rs, highest, column{w.Name + ", M/s", "speed", "%.1f"})
		c.contest(rs, highest, column{w.Name + ", one goroutine, M/s", "alone", "%.1f"})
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
	clients, _, err := t.Workload.Start(t.Contender)
	if err != nil {
		return nil, err
	}
	// The heap will double before the next collection. Touching that much now keeps the page faults
	// of a new process out of the turn, where only the caches that allocate would pay for them.
	if t.Workload.Writes() {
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
	result := timeClients(clients, t.Duration)
	if t.Alone {
		result["alone"] = timeClients(clients[:1], t.Duration/2)["speed"]
	}
	return result, nil
}

func timeClients(clients []*workload.Client, duration time.Duration) figures {
	before, start := memStats(), time.Now()
	requests, misses := workload.Together(clients, func(c *workload.Client) {
		for more := true; more; more = time.Since(start) < duration {
			c.Send(1024)
		}
	})
	elapsed := time.Since(start)
	return figures{
		"speed":   float64(requests) / elapsed.Seconds() / 1e6,
		"hits":    100 * (1 - float64(misses)/float64(requests)),
		"garbage": float64(memStats().TotalAlloc-before.TotalAlloc) / float64(requests),
	}
}

func memStats() *runtime.MemStats {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return &stats
}
