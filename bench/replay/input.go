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
// A baseline is in entries, so it is not for a trace with sizes.
func (in input) rows(t trace.Trace, capacities []trace.Cap) []row {
	var rows []row
	points := in.baseline.Of(trace.Name(in.path))
	if capacities == nil && t.Sizes == nil && len(points) > 0 {
		for _, p := range points {
			rows = append(rows, row{capacity: trace.Cap{Entries: p.Capacity}, peerNames: in.baseline.Peers, peers: p.Peers})
		}
		return rows
	}
	if capacities == nil {
		capacities = defaultCapacities(t)
	}
	for _, capacity := range capacities {
		rows = append(rows, row{capacity: capacity})
	}
	return rows
}

// defaultCapacities returns 1% to 50% of the keys, or of their bytes if they have sizes. It rounds down
// to two digits.
func defaultCapacities(t trace.Trace) []trace.Cap {
	var capacities []trace.Cap
	bytes := t.Bytes()
	for _, divisor := range []int64{100, 50, 20, 10, 4, 2} {
		if t.Sizes == nil {
			capacities = append(capacities, trace.Cap{Entries: int(twoDigits(int64(t.Distinct) / divisor))})
			continue
		}
		unit := int64(1)
		for bytes/divisor/unit >= 10<<10 {
			unit <<= 10
		}
		capacities = append(capacities, trace.Cap{Bytes: twoDigits(bytes/divisor/unit) * unit})
	}
	return slices.Compact(capacities)
}

func twoDigits(n int64) int64 {
	unit := int64(1)
	for n/unit >= 100 {
		unit *= 10
	}
	return max(1, n/unit*unit)
}
