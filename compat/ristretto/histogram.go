package ristretto

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"
)

// HistogramData stands in for the type of that name in the original's package z, and has its fields and methods.
type HistogramData struct {
	Bounds         []float64 // rising; a bucket has the values below its bound
	Count          int64
	CountPerBucket []int64 // with one more bucket, for the values that reach the last bound
	Min            int64   // math.MaxInt64 while there are no values
	Max            int64
	Sum            int64
}

// newLives returns a histogram whose bounds are the powers of two from 2 to 65,536.
func newLives() *HistogramData {
	h := new(HistogramData)
	for bound := 2.0; bound <= 1<<16; bound *= 2 {
		h.Bounds = append(h.Bounds, bound)
	}
	h.Clear()
	return h
}

// Clear forgets the values, and keeps the bounds.
func (h *HistogramData) Clear() {
	if h != nil {
		*h = HistogramData{Bounds: h.Bounds, CountPerBucket: make([]int64, len(h.Bounds)+1), Min: math.MaxInt64}
	}
}

// Copy returns a histogram that shares nothing with h.
func (h *HistogramData) Copy() *HistogramData {
	if h == nil {
		return nil
	}
	c := *h
	c.Bounds, c.CountPerBucket = slices.Clone(h.Bounds), slices.Clone(h.CountPerBucket)
	return &c
}

// Update adds a value.
func (h *HistogramData) Update(value int64) {
	if h == nil {
		return
	}
	h.CountPerBucket[sort.Search(len(h.Bounds), func(i int) bool { return float64(value) < h.Bounds[i] })]++
	h.Count, h.Sum = h.Count+1, h.Sum+value
	h.Min, h.Max = min(h.Min, value), max(h.Max, value)
}

// Mean is 0 if there are no values.
func (h *HistogramData) Mean() float64 {
	if h == nil {
		return 0
	}
	return float64(h.Sum) / float64(max(h.Count, 1))
}

// Percentile returns the first bound below which lies the share p of the values, or else the last.
func (h *HistogramData) Percentile(p float64) float64 {
	if h == nil {
		return 0
	}
	wanted, below := int64(p*float64(h.Count)), int64(0)
	for i, bound := range h.Bounds {
		below += h.CountPerBucket[i]
		if below >= wanted {
			return bound
		}
	}
	return h.Bounds[len(h.Bounds)-1]
}

// String gives the count of each bucket that has values.
func (h *HistogramData) String() string {
	if h == nil {
		return ""
	}
	var b strings.Builder
	fmt.Fprintf(&b, "count: %d mean: %.2f max: %d", h.Count, h.Mean(), h.Max)
	edges := slices.Concat([]float64{0}, h.Bounds, []float64{math.Inf(1)})
	for i, count := range h.CountPerBucket {
		if count > 0 {
			fmt.Fprintf(&b, " [%v, %v): %d", edges[i], edges[i+1], count)
		}
	}
	return b.String()
}
