package dashboard

import (
	"math"
	"time"
)

const bucketsPerDoubling = 8

// histogram counts durations in buckets that each span 9%.
type histogram struct {
	buckets [64 * bucketsPerDoubling]uint64
	count   uint64
	longest time.Duration
}

func (h *histogram) add(d time.Duration) {
	h.buckets[int(math.Log2(float64(max(d, 1)))*bucketsPerDoubling)]++
	h.count++
	h.longest = max(h.longest, d)
}

// percentile answers with the middle of a bucket, which is within 5% of the truth.
func (h *histogram) percentile(p uint64) time.Duration {
	rank := (h.count*p + 99) / 100
	var seen uint64
	for i, n := range h.buckets {
		if seen += n; seen < rank {
			continue
		}
		if middle := math.Exp2((float64(i) + 0.5) / bucketsPerDoubling); middle < float64(h.longest) {
			return time.Duration(middle)
		}
		break
	}
	return h.longest
}
