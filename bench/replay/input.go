package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/defter/defter/bench/internal/trace"
)

// An input is a file to replay, and the baseline of its folder, which may be empty.
type input struct {
	path     string
	baseline trace.Baseline
}

// find expands folders into their files. It looks at every path first, so that a mistyped one does
// not come to light after a long run.
func find(paths []string) ([]input, error) {
	var inputs []input
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		folder, whole := filepath.Dir(path), filepath.Base(path) == trace.BaselineFile
		if info.IsDir() {
			folder, whole = path, true
		}
		baseline, err := trace.ReadBaseline(folder)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}

		var files []string
		switch {
		case !whole:
			files, err = []string{path}, nil
		case baseline.Points != nil:
			files, err = baseline.Files(folder)
		default:
			files, err = trace.Files(folder)
		}
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			inputs = append(inputs, input{file, baseline})
		}
	}
	return inputs, nil
}

// rows has a row for each of the capacities asked for, or else the baseline's, or else the defaults.
func (in input) rows(t trace.Trace, capacities []int) []row {
	var rows []row
	points := in.baseline.Of(trace.Name(in.path))
	if capacities == nil && len(points) > 0 {
		for _, p := range points {
			rows = append(rows, row{capacity: p.Capacity, peerNames: in.baseline.Peers, peers: p.Peers})
		}
		return rows
	}
	if capacities == nil {
		capacities = defaultCapacities(t.Distinct)
	}
	for _, capacity := range capacities {
		rows = append(rows, row{capacity: capacity})
	}
	return rows
}

// defaultCapacities returns 1% to 50% of the keys, rounded down to two digits.
func defaultCapacities(distinct int) []int {
	var capacities []int
	for _, divisor := range []int{100, 50, 20, 10, 4, 2} {
		capacity, unit := max(distinct/divisor, 1), 1
		for capacity/unit >= 100 {
			unit *= 10
		}
		capacities = append(capacities, capacity/unit*unit)
	}
	return slices.Compact(capacities)
}
