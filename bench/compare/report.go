package main

import (
	"fmt"
	"io"
	"math"
	"strings"
	"unicode/utf8"
)

// A report gathers the page. Its headings and tables also go to the terminal as they come.
type report struct {
	terminal io.Writer
	body     strings.Builder
	targets  []target
	charts   []chart
}

func (r *report) heading(title string) { r.show("\n## " + title + "\n") }
func (r *report) table(t table)        { r.show("\n" + t.String()) }

func (r *report) show(text string) {
	r.body.WriteString(text)
	_, _ = io.WriteString(r.terminal, text) // the verdicts are written last, and their error is reported
}

func (r *report) paragraph(format string, args ...any) {
	r.body.WriteString("\n" + fmt.Sprintf(format, args...) + "\n")
}

func (r *report) chart(c chart) {
	r.charts = append(r.charts, c)
	r.paragraph("![%s](%s)", c.title, c.path())
}

// A target is a bound that defter aims to keep, and the figure that it reached.
type target struct {
	what, goal, measured string
	met                  bool
}

func (r *report) atLeast(what, verb string, measured, bound float64) {
	r.judge(what, "at least", verb, measured, bound, measured >= bound)
}

func (r *report) atMost(what, verb string, measured, bound float64) {
	r.judge(what, "at most", verb, measured, bound, measured <= bound)
}

// judge leaves out a target whose contenders were not selected.
func (r *report) judge(what, relation, verb string, measured, bound float64, met bool) {
	if !math.IsNaN(measured) {
		r.targets = append(r.targets, target{what, relation + " " + number(verb, bound), number(verb, measured), met})
	}
}

func (r *report) verdicts() string {
	t, met := table{{"Measure", "Target", "defter", "Verdict"}}, 0
	for _, target := range r.targets {
		verdict := "**missed**"
		if target.met {
			verdict = "met"
			met++
		}
		t = append(t, []string{target.what, target.goal, target.measured, verdict})
	}
	return fmt.Sprintf("## Targets\n\ndefter met %d of %d targets in this run.\n\n%s", met, len(r.targets), t)
}

// A table is rows of cells, the first of them its header.
type table [][]string

// String returns Markdown, padded to be read in a terminal too.
func (t table) String() string {
	widths := make([]int, len(t[0]))
	for _, row := range t {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var b strings.Builder
	for n, row := range t {
		fmt.Fprintf(&b, "| %-*s |", widths[0], row[0])
		for i := 1; i < len(row); i++ {
			fmt.Fprintf(&b, " %*s |", widths[i], row[i])
		}
		if n == 0 {
			b.WriteString("\n|" + strings.Repeat("-", widths[0]+2) + "|")
			for _, width := range widths[1:] {
				b.WriteString(strings.Repeat("-", width+1) + ":|")
			}
		}
		b.WriteString("\n")
	}
	return b.String()
}
