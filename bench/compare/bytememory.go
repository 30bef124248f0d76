package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/workload"
)

var sizePhases = []int{100, 10_000, 600, 1024} // of values

func (c *comparison) byteMemory() error {
	rs, err := c.interleave(turn{Measure: "byte-memory", MaxBytes: c.mebibytes * mebibyte}, contender.ByteCaches, 1)
	if err != nil {
		return err
	}
	c.heading("bytecache's memory")
	c.paragraph(`The cap is %d MiB. In each phase one goroutine stores three times that, in values of one size. Resident is the most that the
process grew, over the cap. Payload is the share of the cap that holds a phase's keys and values at its end. The collection
is the slowest of one after each phase.`, c.mebibytes)
	columns := []column{{"Empty, MiB", "empty", "%.1f"}, {"Resident", "resident", "%.2f"}, {"Collection, ms", "collection", "%.1f"}}
	for _, col := range columns {
		c.contestFor(contender.Bytecache, rs, lowest, column{"bytecache: " + col.title, col.figure, col.verb})
	}
	c.contestFor(contender.Bytecache, rs, highest, column{"bytecache: mean payload, %", "payload", "%.0f"})
	for _, size := range sizePhases {
		columns = append(columns, column{fmt.Sprintf("Payload at %d B", size), fmt.Sprint(size), "%.0f%%"})
	}
	c.table(rs.table(columns...))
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
		result["payload"] += result[fmt.Sprint(size)] / float64(len(sizePhases))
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
