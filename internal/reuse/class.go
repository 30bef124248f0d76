package reuse

import (
	"math"
	"math/bits"

	"github.com/defter/defter/internal/table"
)

// turnover is the number of ticks in which a stripe takes in as many keys as it holds.
const turnover = 64

// A word's state is fresh, or else reuses×gaps + gap: how often the entry has been used again, and
// whether it last waited under a quarter of a turnover, under a whole one, or longer.
const (
	fresh     = 1
	gaps      = 3
	maxReuses = 16
)

// States whose reuses are within the same power of two share a class. Fresh entries have their own.
const (
	newcomers = 0
	classes   = 1 + 5*gaps
)

// bands is the number of bands of age. There are two per doubling.
const bands = 25

// A grid has a value for each class and band.
type grid[T any] [classes][bands]T

func (g *grid[T]) at(w table.Word, now uint32) *T { return &g[classOf[w.State()]][bandOf(w.Age(now))] }

// reused returns the word of an entry that is used again now.
func reused(w table.Word, now uint32) table.Word {
	gap := min(bits.Len32(w.Age(now)/(turnover/4))+1, 4) / 2
	return w.With(min(w.State()/gaps+1, maxReuses)*gaps+uint32(gap), now)
}

var classOf = func() (of [table.States]uint8) {
	for state := gaps; state < (maxReuses+1)*gaps; state++ {
		of[state] = uint8(1 + (bits.Len(uint(state/gaps))-1)*gaps + state%gaps)
	}
	return of
}()

// The top ten bits of a float32 count half doublings. Adding 4 makes the first band two ticks wide.
const firstBand = (127 + 2) << 1

func bandOf(age uint32) uint32 { return math.Float32bits(float32(age+4))>>22 - firstBand }

func bandStart(band int) float32 { return math.Float32frombits(uint32(band+firstBand)<<22) - 4 }
