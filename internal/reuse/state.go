package reuse

import (
	"math"
	"math/bits"

	"github.com/defter/defter/internal/table"
)

const (
	turnover = 64 // ticks while a stripe takes in as many keys as it holds

	fresh   = 1 // the state of an entry that has never been reused
	maxUses = 8
	gaps    = 4
	classes = 1 + 4*gaps
	ages    = 28
)

// reused returns the state of an entry that is used again after gap ticks.
func reused(state, gap uint32) uint32 {
	return min(state/gaps+1, maxUses)*gaps + uint32(min(bits.Len32(gap/(turnover/4)), gaps-1))
}

var classOf = func() (of [table.States]uint8) {
	for state := gaps; state < (maxUses+1)*gaps; state++ {
		of[state] = uint8(1 + (bits.Len(uint(state/gaps))-1)*gaps + state%gaps)
	}
	return of
}()

// band returns the band of an age. There are two per doubling.
func band(age uint32) uint32 { return math.Float32bits(float32(age+2))>>22 - 128<<1 }

// bandStart returns the first age in a band.
func bandStart(band int) float32 { return math.Float32frombits(uint32(band+128<<1)<<22) - 2 }
