// Command patterns plays generated traffic that is hard on an eviction policy through defter, exact LRU
// and the rivals, and prints their hit ratios in per cent.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/pattern"
)

const leastCapacity = 20 // the smallest part of a pattern is a twentieth of the capacity

func main() {
	capacity := flag.Int("capacity", 1000, "the entries that each cache holds")
	rivals := flag.Bool("rivals", true, "also play otter, theine and ristretto, which take most of the time")
	flag.Parse()

	peers := []contender.Contender{contender.GolangLRU}
	if *rivals {
		peers = append(peers, contender.Otter, contender.Theine, contender.Ristretto)
	}
	if err := compare(os.Stdout, peers, *capacity); err != nil {
		fmt.Fprintln(os.Stderr, "patterns:", err)
		os.Exit(1)
	}
}

// compare prints a row for each pattern. Its lead is defter's ratio less the best peer's.
func compare(out io.Writer, peers []contender.Contender, capacity int) error {
	if capacity < leastCapacity || capacity > pattern.MaxCapacity {
		return fmt.Errorf("the capacity is %d; it must be from %d to %d", capacity, leastCapacity, pattern.MaxCapacity)
	}
	contenders := append([]contender.Contender{contender.Defter}, peers...)
	text := "Pattern\t"
	for _, who := range contenders {
		text += who.Name + "\t"
	}
	text += "Lead\tTraffic, in capacities\n"
	for _, p := range pattern.All {
		text += p.Name + "\t"
		var ratios []float64
		for _, who := range contenders {
			ratio, err := hitRatio(p, who, capacity)
			if err != nil {
				return err
			}
			ratios = append(ratios, ratio)
			text += fmt.Sprintf("%.1f\t", ratio)
		}
		text += fmt.Sprintf("%+.1f\t%s\n", ratios[0]-slices.Max(ratios[1:]), p.About)
	}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, text); err != nil {
		return err
	}
	return table.Flush()
}

func hitRatio(p pattern.Pattern, who contender.Contender, capacity int) (float64, error) {
	cache, err := contender.NewNumbers(who, contender.Config{Capacity: capacity, InStep: true})
	if err != nil {
		return 0, err
	}
	defer cache.Close()
	get := func(key uint64) bool {
		_, ok := cache.Get(key)
		return ok
	}
	return p.HitRatio(capacity, get, func(key uint64) { cache.Set(key, 0) }), nil
}
