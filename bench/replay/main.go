// Replay answers two questions about your traffic: which policy, and how big a cache?
//
//	go run ./bench/replay [flags] FILE-or-FOLDER...
//
// It sends each file's keys through a real cache, and prints the hit ratios by policy and capacity
// beside the best that any cache could do. See docs/replay.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/defter/defter"
	"github.com/defter/defter/bench/internal/contender"
	"github.com/defter/defter/bench/internal/trace"
)

const usage = `Usage: replay [flags] FILE-or-FOLDER...

Prints hit ratios by policy and capacity, beside Belady's bound. A file has one key
on each line, or little-endian uint64 keys if it is named NAME.u64; either may be
gzipped. A log may also have the columns op, size and cost, named by a header or
by -columns. A folder's baseline.tsv chooses the capacities for its traces.

`

// defter's other policies differ only for entries with deadlines, which a trace does not have.
var policies = map[string]trace.Player{
	"adaptive": {Who: contender.Defter, Policy: defter.Adaptive},
	"lru":      {Who: contender.Defter, Policy: defter.LRU},
	"lfu":      {Who: contender.Defter, Policy: defter.LFU},

	"otter":      {Who: contender.Otter},
	"theine":     {Who: contender.Theine},
	"ristretto":  {Who: contender.Ristretto},
	"fido":       {Who: contender.Fido},
	"kioshun":    {Who: contender.Kioshun},
	"golang-lru": {Who: contender.GolangLRU},
}

const policyNames = "adaptive, lru, lfu, otter, theine, ristretto, fido, kioshun or golang-lru"

type options struct {
	paths      []string
	policies   []string
	capacities []trace.Cap // nil: chosen for each trace
	layout     trace.Layout
}

func main() {
	if err := run(os.Args[1:], os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

func run(args []string, stdout, stderr io.Writer) error {
	opts, err := parse(args)
	if err != nil {
		return err
	}
	inputs, err := find(opts.paths)
	if err != nil {
		return err
	}
	progress := showProgress(stderr)
	defer progress.stop()

	var all []row
	for _, in := range inputs {
		progress.begin("reading "+in.path, 0)
		t, err := opts.layout.Read(in.path)
		if err != nil {
			return err
		}
		rows := in.rows(t, opts.capacities)
		progress.begin("replaying "+in.path, int64(len(t.Requests))*int64(len(rows)*len(opts.policies)))
		if err := replay(t, rows, opts.policies, progress); err != nil {
			return fmt.Errorf("%s: %w", in.path, err)
		}
		if _, err := io.WriteString(stdout, formatTrace(in.path, t, rows, opts)); err != nil {
			return err
		}
		all = append(all, rows...)
	}
	if len(inputs) > 1 || all[0].peers != nil {
		_, err = io.WriteString(stdout, formatMeans(all, opts))
	}
	return err
}

// replay fills in the rows' scores. Each replay has one goroutine, and several run at once.
func replay(t trace.Trace, rows []row, names []string, progress *progress) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range rows {
		r := &rows[i]
		r.hasSizes, r.hasCosts = t.Sizes != nil, t.Costs != nil
		r.scores = make([]trace.Score, len(names))
		for j, name := range names {
			group.Go(func() (err error) {
				r.scores[j], err = t.Score(policies[name], r.capacity, progress.advance)
				return err
			})
		}
		if r.capacity.Bytes == 0 {
			r.optimal = t.Optimal(r.capacity.Entries)
		}
	}
	return group.Wait()
}

func parse(args []string) (options, error) {
	flags := flag.NewFlagSet("replay", flag.ExitOnError)
	flags.Usage = func() {
		_, _ = io.WriteString(flags.Output(), usage)
		flags.PrintDefaults()
	}
	names := flags.String("policies", "adaptive,lru,lfu", "a `list` of policies, or of other caches: "+policyNames)
	capacities := flags.String("capacities", "", "a `list` of capacities in entries or bytes, such as 1000,50000 or 64MiB,1GiB (default 1% to 50% of the keys)")
	columns := flags.String("columns", "", "a `list` of the columns of a log with no header, such as time,key,op,size; all but key, op, op_count, size and cost are skipped")
	separator := flags.String("separator", "", "the `character` between columns (default a tab, semicolon, bar, comma or space, by the first line)")

	var opts options
	for len(args) > 0 { // flags may follow the files too
		if err := flags.Parse(args); err != nil {
			return opts, err
		}
		if args = flags.Args(); len(args) > 0 {
			opts.paths, args = append(opts.paths, args[0]), args[1:]
		}
	}
	if opts.paths == nil {
		return opts, errors.New("name a file or folder of keys; -help says more")
	}
	for name := range strings.SplitSeq(strings.ToLower(*names), ",") {
		name = strings.TrimSpace(name)
		if _, ok := policies[name]; !ok {
			return opts, fmt.Errorf("-policies: %q is not %s", name, policyNames)
		}
		opts.policies = append(opts.policies, name)
	}
	var err error
	opts.layout, err = parseLayout(*columns, *separator)
	if err != nil {
		return opts, err
	}
	opts.capacities, err = parseCapacities(*capacities)
	return opts, err
}

func parseLayout(columns, separator string) (layout trace.Layout, err error) {
	if separator != "" {
		runes := []rune(strings.ReplaceAll(separator, `\t`, "\t"))
		if len(runes) != 1 {
			return layout, errors.New("-separator takes one character")
		}
		layout.Separator = runes[0]
	}
	if columns == "" {
		return layout, nil
	}
	layout.Columns, err = trace.ParseColumns(columns)
	if err != nil {
		return layout, fmt.Errorf("-columns: %w; write a list such as key,size,cost", err)
	}
	return layout, nil
}

func parseCapacities(list string) (capacities []trace.Cap, err error) {
	if list == "" {
		return nil, nil
	}
	for text := range strings.SplitSeq(list, ",") {
		text = strings.TrimSpace(text)
		var c trace.Cap
		if strings.HasSuffix(strings.ToLower(text), "b") {
			c.Bytes, err = trace.ParseSize(text)
		} else {
			c.Entries, err = strconv.Atoi(text)
		}
		// A leading zero is the tail of a number such as 10,050.
		if err != nil || c.Entries < 1 && c.Bytes < 1 || text[0] == '0' && text[1] != '.' {
			return nil, fmt.Errorf("-capacities: %q is not a number of entries or bytes; write a list such as 1000,50000 or 64MiB,1GiB", text)
		}
		if len(capacities) > 0 && (c.Bytes == 0) != (capacities[0].Bytes == 0) {
			return nil, errors.New("-capacities: give them all in entries, or all in bytes")
		}
		capacities = append(capacities, c)
	}
	return capacities, nil
}
