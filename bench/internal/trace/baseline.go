package trace

import (
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// BaselineFile is the name of a folder's Baseline.
const BaselineFile = "baseline.tsv"

// A Baseline lists the capacities at which to replay a folder's traces, and the hit ratios that other
// caches reached there. Its columns are trace, capacity, optimal if it likes, and one for each peer.
type Baseline struct {
	Peers  []string
	Points []Point
}

// A Point is a row of a Baseline.
type Point struct {
	Trace    string
	Capacity int
	Peers    []float64 // hit ratios in per cent
}

// ReadBaseline reads the BaselineFile in a folder.
func ReadBaseline(folder string) (Baseline, error) {
	path := filepath.Join(folder, BaselineFile)
	file, err := os.Open(path)
	if err != nil {
		return Baseline{}, err
	}
	defer file.Close() //nolint:errcheck // it was only read

	reader := csv.NewReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	reader.Comma = '\t'
	rows, err := reader.ReadAll()
	if err != nil {
		return Baseline{}, fmt.Errorf("%s: %w", path, err)
	}
	b, err := parseBaseline(rows)
	if err != nil {
		return Baseline{}, fmt.Errorf("%s: %w", path, err)
	}
	return b, nil
}

func parseBaseline(rows [][]string) (Baseline, error) {
	for _, row := range rows {
		for i := range row {
			row[i] = strings.TrimSpace(row[i])
		}
	}
	if len(rows) < 2 || len(rows[0]) < 2 || rows[0][0] != "trace" || rows[0][1] != "capacity" {
		return Baseline{}, errors.New("want a header that begins with trace and capacity, separated by tabs, and a row below it")
	}
	firstPeer := 2
	if slices.Index(rows[0], "optimal") == firstPeer {
		firstPeer++ // Optimal computes it
	}
	b := Baseline{Peers: rows[0][firstPeer:]}
	for i, row := range rows[1:] {
		capacity, err := strconv.Atoi(row[1])
		if err != nil || capacity < 1 {
			return Baseline{}, fmt.Errorf("row %d: the capacity %q is not a positive whole number", i+2, row[1])
		}
		p := Point{Trace: row[0], Capacity: capacity}
		for _, cell := range row[firstPeer:] {
			ratio, err := strconv.ParseFloat(cell, 64)
			if err != nil {
				return Baseline{}, fmt.Errorf("row %d: the hit ratio %q is not a number such as 55.18", i+2, cell)
			}
			p.Peers = append(p.Peers, ratio)
		}
		b.Points = append(b.Points, p)
	}
	return b, nil
}

// Of returns the points of one trace.
func (b Baseline) Of(trace string) []Point {
	return slices.DeleteFunc(slices.Clone(b.Points), func(p Point) bool { return p.Trace != trace })
}

// Files returns the files in folder that hold the baseline's traces, in its order.
func (b Baseline) Files(folder string) ([]string, error) {
	all, err := Files(folder)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, p := range b.Points {
		i := slices.IndexFunc(all, func(file string) bool { return Name(file) == p.Trace })
		if i < 0 {
			return nil, fmt.Errorf("%s lists the trace %s, which is not in that folder", filepath.Join(folder, BaselineFile), p.Trace)
		}
		if !slices.Contains(files, all[i]) {
			files = append(files, all[i])
		}
	}
	return files, nil
}

// Files returns the files in a folder, but for hidden ones and Markdown.
func Files(folder string) ([]string, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		if name := entry.Name(); !entry.IsDir() && !strings.HasPrefix(name, ".") && filepath.Ext(name) != ".md" {
			files = append(files, filepath.Join(folder, name))
		}
	}
	if files == nil {
		return nil, fmt.Errorf("%s: the folder holds no traces", folder)
	}
	return files, nil
}
