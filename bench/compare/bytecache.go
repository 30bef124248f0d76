package main

import (
	"slices"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/trace"
	"github.com/defter/defter/bench/internal/workload"
)

var byteTraces = []string{"oltp", "p3", "orm-busy", "web07", "shifting"}

const longestTraceValue = 8000

func (c *comparison) byteCaches() error {
	c.heading("bytecache")
	c.paragraph(`[bytecache](bytecache.md) beside %s and %s. The cap is 64 MiB, and the peers' leaves out their index.
Keys have 25 bytes and no TTL, and Get copies into a buffer that has room.`,
		module("VictoriaMetrics/fastcache"), module("coocood/freecache"))
	if err := c.byteSpeeds(); err != nil {
		return err
	}
	return c.byteHitRatios()
}

func (c *comparison) byteSpeeds() error {
	c.paragraph(`The workloads are read, mixed-ttl and churn-ttl, with values of %d to %d bytes.`,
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
		c.contestFor(contender.Bytecache, rs, highest, column{w.Name + ", M/s", "speed", "%.1f"})
	}
	c.table(t)
	return nil
}

func measureByteSpeed(t turn) (figures, error) {
	cache, err := contender.NewBytes(t.Contender, int(t.Workload.MaxBytes))
	if err != nil {
		return nil, err
	}
	requests := t.Workload.RunBytes(cache, t.Duration)
	return figures{"speed": float64(requests) / t.Duration.Seconds() / 1e6}, nil
}

func (c *comparison) byteHitRatios() error {
	if c.traces == "" {
		return nil
	}
	rs, err := c.interleave(turn{Measure: "byte-traces", Traces: c.traces, Untimed: true}, contender.ByteCaches, 1)
	if err != nil {
		return err
	}
	c.paragraph(`Hits in per cent on [recorded traffic](replay.md), with values of %d to %d bytes:`,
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
