package main

import (
	"fmt"
	"io"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/defter/defter/bench/internal/contender"
)

// A report gathers one section of the page. Its headings and tables also go to the terminal as they
// come. The exported fields are kept in the data file, so that a later run can keep the section.
type report struct {
	Section string
	Sitting sitting
	Took    time.Duration
	Lost    []loss

	terminal io.Writer
	body     string
	charts   []chart
}

func (r *report) heading(title string) { r.show("\n## " + title + "\n") }
func (r *report) table(t table)        { r.show("\n" + t.String()) }

func (r *report) show(text string) {
	r.body += text
	_, _ = io.WriteString(r.terminal, text) // the losses are written last, and their error is reported
}

func (r *report) paragraph(format string, args ...any) {
	r.body += "\n" + fmt.Sprintf(format, args...) + "\n"
}

func (r *report) chart(c chart) {
	r.charts = append(r.charts, c)
	r.paragraph("![%s](%s)", c.title, c.path())
}

// A ratio compares two figures of one section.
type ratio struct {
	what  string
	value float64
}

// ratios shows those whose contenders were selected.
func (r *report) ratios(all ...ratio) {
	t := table{{"Ratio", ""}}
	for _, each := range all {
		if !math.IsNaN(each.value) {
			t = append(t, []string{each.what, number("%#.3g", each.value)})
		}
	}
	if len(t) > 1 {
		r.table(t)
	}
}

// A loss is a figure in which another cache did better than defter.
type loss struct{ What, Ours, Winner, Theirs string }

// contest records a loss of defter's.
func (r *report) contest(rs results, better order, col column) {
	r.contestFor(contender.Defter, rs, better, col)
}

// contestFor records a loss to the best of the rivals and plain LRUs, if there is one.
func (r *report) contestFor(who contender.Contender, rs results, better order, col column) {
	best := rs.best(col.figure, better, func(r result) bool { return r.Class == contender.Rival || r.Class == contender.PlainLRU })
	ours, theirs := rs.of(who).median(col.figure), best.median(col.figure)
	if better(theirs, ours) && number(col.verb, ours) != number(col.verb, theirs) {
		r.Lost = append(r.Lost, loss{col.title, number(col.verb, ours), best.Name, number(col.verb, theirs)})
	}
}

// compete shows the table of some columns, and contests each under the name of the measurement.
func (r *report) compete(name string, rs results, better order, columns ...column) {
	r.table(rs.table(columns...))
	for _, col := range columns {
		r.contest(rs, better, column{name + ": " + col.title, col.figure, col.verb})
	}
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
