package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/defter/defter/bench/internal/trace"
)

// A row holds the scores of a trace at one capacity, in per cent.
type row struct {
	capacity           trace.Cap
	scores             []trace.Score // by policy
	optimal            float64       // hits, under a cap in entries
	hasSizes, hasCosts bool
	peerNames          []string
	peers              []float64 // hits, as the baseline records them
}

func formatTrace(path string, t trace.Trace, rows []row, opts options) string {
	title := fmt.Sprintf("%s: %d requests", path, len(t.Requests))
	if t.Ops != nil {
		title += fmt.Sprintf(", %d of them lookups", t.Lookups())
	}
	title += fmt.Sprintf(", %d distinct keys", t.Distinct)
	if t.Sizes != nil {
		title += fmt.Sprintf(" of %d bytes", t.Bytes())
	}
	return title + "; hits in %\n" + formatTables("capacity", rows, func(r row) string { return r.capacity.String() }, opts) + "\n"
}

// formatMeans shows only the figures that every row has.
func formatMeans(rows []row, opts options) string {
	mean := row{hasSizes: true, hasCosts: true, scores: make([]trace.Score, len(opts.policies))}
	if !slices.ContainsFunc(rows, func(r row) bool { return !slices.Equal(r.peerNames, rows[0].peerNames) }) {
		mean.peerNames, mean.peers = rows[0].peerNames, make([]float64, len(rows[0].peers))
	}
	n := float64(len(rows))
	for _, r := range rows {
		mean.capacity.Bytes = max(mean.capacity.Bytes, r.capacity.Bytes) // which has no optimal
		mean.hasSizes, mean.hasCosts = mean.hasSizes && r.hasSizes, mean.hasCosts && r.hasCosts
		mean.optimal += r.optimal / n
		for i, score := range r.scores {
			mean.scores[i].Hits += score.Hits / n
			mean.scores[i].Bytes += score.Bytes / n
			mean.scores[i].Cost += score.Cost / n
		}
		for i := range mean.peers {
			mean.peers[i] += r.peers[i] / n
		}
	}
	text := fmt.Sprintf("Mean of the %d rows above\n", len(rows)) + formatTables("", []row{mean}, func(row) string { return "mean" }, opts)
	if slices.ContainsFunc(rows, func(r row) bool { return r.peers != nil }) {
		text += "\n* as recorded in " + trace.BaselineFile + "\n"
	}
	return text
}

// formatTables returns a table of hits, and one each of bytes and costs if the log has them.
func formatTables(corner string, rows []row, label func(row) string, opts options) string {
	table := func(header []string, ratios func(row) []float64) string {
		text := line(slices.Concat([]string{corner}, header))
		for _, r := range rows {
			cells := []string{label(r)}
			for _, ratio := range ratios(r) {
				cells = append(cells, fmt.Sprintf("%.2f", ratio))
			}
			text += line(cells)
		}
		return text
	}

	header := slices.Clone(opts.policies)
	if rows[0].capacity.Bytes == 0 {
		header = append(header, "optimal")
	}
	for _, peer := range rows[0].peerNames {
		header = append(header, peer+"*")
	}
	text := table(header, row.hits)
	if rows[0].hasSizes {
		text += "Bytes served from the cache, in %\n" + table(opts.policies, row.bytes)
	}
	if rows[0].hasCosts {
		text += "Cost saved, in %\n" + table(opts.policies, row.costs)
	}
	return text
}

func (r row) hits() []float64 {
	ratios := r.byPolicy(func(s trace.Score) float64 { return s.Hits })
	if r.capacity.Bytes == 0 {
		ratios = append(ratios, r.optimal)
	}
	return append(ratios, r.peers...)
}

func (r row) bytes() []float64 { return r.byPolicy(func(s trace.Score) float64 { return s.Bytes }) }
func (r row) costs() []float64 { return r.byPolicy(func(s trace.Score) float64 { return s.Cost }) }

func (r row) byPolicy(part func(trace.Score) float64) (ratios []float64) {
	for _, score := range r.scores {
		ratios = append(ratios, part(score))
	}
	return ratios
}

func line(cells []string) string {
	var b strings.Builder
	for _, cell := range cells {
		fmt.Fprintf(&b, " %11s", cell)
	}
	return b.String() + "\n"
}
