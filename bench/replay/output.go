package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/defter/defter/bench/internal/trace"
)

// A row holds the hit ratios of a trace at one capacity, in per cent.
type row struct {
	capacity  int
	ratios    []float64 // by policy
	optimal   float64
	peerNames []string
	peers     []float64 // as the baseline records them
}

func formatTrace(path string, t trace.Trace, rows []row, policies []string) string {
	text := fmt.Sprintf("%s: %d requests, %d distinct keys; hits in %%\n", path, len(t.Requests), t.Distinct)
	text += header("capacity", policies, rows[0].peerNames)
	for _, r := range rows {
		text += r.format(strconv.Itoa(r.capacity))
	}
	return text + "\n"
}

// formatMeans shows the peers only if every row has the same ones.
func formatMeans(rows []row, policies []string) string {
	mean := row{ratios: make([]float64, len(policies))}
	if !slices.ContainsFunc(rows, func(r row) bool { return !slices.Equal(r.peerNames, rows[0].peerNames) }) {
		mean.peerNames, mean.peers = rows[0].peerNames, make([]float64, len(rows[0].peers))
	}
	n := float64(len(rows))
	for _, r := range rows {
		mean.optimal += r.optimal / n
		for i := range mean.ratios {
			mean.ratios[i] += r.ratios[i] / n
		}
		for i := range mean.peers {
			mean.peers[i] += r.peers[i] / n
		}
	}
	text := fmt.Sprintf("Mean of the %d rows above\n", len(rows)) + header("", policies, mean.peerNames) + mean.format("mean")
	if slices.ContainsFunc(rows, func(r row) bool { return r.peers != nil }) {
		text += "\n* as recorded in " + trace.BaselineFile + "\n"
	}
	return text
}

func header(first string, policies, peers []string) string {
	cells := slices.Concat([]string{first}, policies, []string{"optimal"})
	for _, peer := range peers {
		cells = append(cells, peer+"*")
	}
	return line(cells)
}

func (r row) format(first string) string {
	cells := []string{first}
	for _, ratio := range slices.Concat(r.ratios, []float64{r.optimal}, r.peers) {
		cells = append(cells, fmt.Sprintf("%.2f", ratio))
	}
	return line(cells)
}

func line(cells []string) string {
	var b strings.Builder
	for _, cell := range cells {
		fmt.Fprintf(&b, " %11s", cell)
	}
	return b.String() + "\n"
}
