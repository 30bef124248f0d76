package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/trace"
	"github.com/defter/defter/bench/internal/workload"
)

var (
	untimedByteCaches = []contender.Contender{contender.Bytecache, contender.Fastcache, contender.Freecache}
	byteTraces        = []string{"oltp", "p3", "orm-busy", "web07", "shifting"}
	sizePhases        = []int{100, 10_000, 600, 1024} // of values
)

const longestTraceValue = 8000

func (c *comparison) byteCaches() error {
	c.heading("bytecache")
	c.paragraph(`[bytecache](bytecache.md) beside %s and %s. Keys have 25 bytes, and Get copies into a
buffer that has room. Only bytecache-ttl gives its entries a TTL, since fastcache has none. The peers' caps leave out their index.`,
		module("VictoriaMetrics/fastcache"), module("coocood/freecache"))
	for _, part := range []func() error{c.byteSpeeds, c.byteHitRatios, c.byteMemory} {
		if err := part(); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) byteSpeeds() error {
	c.paragraph(`Speed under a cap of 64 MiB, with values of %d to %d bytes, and otherwise as in [Throughput](#throughput). bytes-read and
bytes-mixed have 32K keys, which fit, and a quarter of bytes-mixed's requests are overwrites. bytes-churn has 1M keys.`,
		workload.ShortestValue, workload.LongestValue)
	t := table{{"Million requests a second"}}
	for _, who := range contender.ByteCaches {
		t[0] = append(t[0], who.Name)
	}
	t[0] = append(t[0], "× the faster peer")
	for _, w := range workload.OfBytes {
		if !c.workloads.has(w.Name) {
			continue
		}
		rs, err := c.interleave(turn{Measure: "byte-speed", Workload: w, Duration: c.duration}, contender.ByteCaches, c.rounds)
		if err != nil {
			return err
		}
		row := []string{w.Name}
		for _, who := range contender.ByteCaches {
			row = append(row, rs.of(who).samples["speed"].format("%.1f"))
		}
		ratio := rs.of(contender.Bytecache).median("speed") / rs.class(contender.Rival, "speed", highest).median("speed")
		t = append(t, append(row, number("%.2f", ratio)))
		c.contestFor(contender.Bytecache, rs, highest, column{"bytecache, " + w.Name + ": million requests a second", "speed", "%.1f"})
	}
	c.table(t)
	return nil
}

func measureByteSpeed(t turn) (figures, error) {
	cache, err := contender.NewBytes(t.Contender, int(t.Workload.MaxBytes))
	if err != nil {
		return nil, err
	}
	requests := t.Workload.Stream().RunBytes(cache, t.Duration)
	return figures{"speed": float64(requests) / t.Duration.Seconds() / 1e6}, nil
}

func (c *comparison) byteHitRatios() error {
	if c.traces == "" {
		return nil
	}
	rs, err := c.interleave(turn{Measure: "byte-traces", Traces: c.traces, Untimed: true}, untimedByteCaches, 1)
	if err != nil {
		return err
	}
	c.paragraph(`Hits in per cent on [recorded traffic](replay.md) under a cap of 64 MiB. Each key's value has a length of its own, from %d to %d bytes.`,
		workload.ShortestValue, longestTraceValue)
	var columns []column
	for _, name := range append(slices.Clone(byteTraces), "Mean") {
		columns = append(columns, column{name, name, "%.1f"})
		c.contestFor(contender.Bytecache, rs, highest, column{"bytecache, hits on " + name + ", %", name, "%.1f"})
	}
	c.table(rs.table(columns...))
	return nil
}

func measureByteTraces(t turn) (figures, error) {
	files, err := trace.Files(t.Traces)
	if err != nil {
		return nil, err
	}
	files = slices.DeleteFunc(files, func(file string) bool { return !slices.Contains(byteTraces, trace.Name(file)) })
	result, buf := figures{}, make([]byte, 0, longestTraceValue)
	for _, file := range files {
		recorded, err := trace.Read(file)
		if err != nil {
			return nil, err
		}
		cache, err := contender.NewBytes(t.Contender, byteCap)
		if err != nil {
			return nil, err
		}
		hits := 0
		for _, request := range recorded.Requests {
			key := []byte(workload.Key(int(request)))
			if _, ok := cache.Get(buf, key); ok {
				hits++
			} else {
				cache.Set(key, workload.ValueOf(key, longestTraceValue))
			}
		}
		ratio := 100 * float64(hits) / float64(len(recorded.Requests))
		result[trace.Name(file)] = ratio
		result["Mean"] += ratio / float64(len(files))
	}
	return result, nil
}

func (c *comparison) byteMemory() error {
	if runtime.GOOS != "linux" || c.workloads.chosen != nil {
		return nil
	}
	c.paragraph(`Memory, as the sizes of values change. In each phase one goroutine stores new keys, with values of one size, that add up to
three times the cap. Resident is the most that the process grew, over the cap; no collection is forced for it. Payload is the share
of the cap that holds keys and values of that phase at its end. The collection is the slowest of one after each phase.`)
	for _, mebibytes := range []int{c.mebibytes / 10, c.mebibytes} {
		rs, err := c.interleave(turn{Measure: "byte-memory", MaxBytes: mebibytes * mebibyte}, untimedByteCaches, 1)
		if err != nil {
			return err
		}
		columns := []column{{"Empty, MiB", "empty", "%.1f"}, {"Resident", "resident", "%.2f"}, {"Collection, ms", "collection", "%.1f"}}
		for _, col := range columns {
			c.contestFor(contender.Bytecache, rs, lowest, column{fmt.Sprintf("bytecache at %d MiB: %s", mebibytes, col.title), col.figure, col.verb})
		}
		for _, size := range sizePhases {
			col := column{fmt.Sprintf("Payload at %d B, %%", size), fmt.Sprint(size), "%.0f"}
			columns = append(columns, col)
			c.contestFor(contender.Bytecache, rs, highest, column{fmt.Sprintf("bytecache at %d MiB: %s", mebibytes, col.title), col.figure, col.verb})
		}
		t := rs.table(columns...)
		t[0][0] = fmt.Sprintf("%d MiB", mebibytes)
		c.table(t)
	}
	return nil
}

func measureByteMemory(t turn) (figures, error) {
	maxBytes := t.MaxBytes
	before, err := residentBytes()
	if err != nil {
		return nil, err
	}
	cache, err := contender.NewBytes(t.Contender, maxBytes)
	if err != nil {
		return nil, err
	}
	grown := func() float64 {
		now, _ := residentBytes() // it has just worked
		return now - before
	}
	result := figures{"empty": grown() / mebibyte}
	key, buf, first := make([]byte, workload.KeyBytes), make([]byte, 0, slices.Max(sizePhases)), 0
	for _, size := range sizePhases {
		n := 3 * maxBytes / (len(key) + size)
		for i := range n {
			cache.Set(workload.PutKey(key, first+i), workload.Value(size))
			if i%(n/32) == 0 {
				result["resident"] = max(result["resident"], grown()/float64(maxBytes))
			}
		}
		for i := range n {
			if _, ok := cache.Get(buf, workload.PutKey(key, first+i)); ok {
				result[fmt.Sprint(size)] += 100 * float64(len(key)+size) / float64(maxBytes)
			}
		}
		first += n
		start := time.Now()
		runtime.GC()
		result["collection"] = max(result["collection"], milliseconds(time.Since(start)))
	}
	return result, nil
}

// residentBytes needs Linux.
func residentBytes() (float64, error) {
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return 0, err
	}
	var total, resident float64
	_, err = fmt.Sscan(string(statm), &total, &resident)
	return resident * float64(os.Getpagesize()), err
}
