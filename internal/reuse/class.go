package reuse

import (
	"math"
	"math/bits"

	"github.com/defter/defter/internal/table"
)

// turnover is the number of ticks in which a shard takes in as many keys as it holds.
const turnover = 64

// A word's state is two bits of gap and four of count.
//
// For an entry that has been reused, the gap is how long it last waited: 1 for under a quarter of a
// turnover, 2 for under a whole one and 3 for longer. The count is its reuses, less one.
//
// A newcomer has gap 0 and nothing to count, so those bits hold more of its hash. That makes a key
// of a scan fifteen times less likely to be taken for one that has come back.
const (
	countBits = 4
	maxReuses = 1 << countBits
	gaps      = 3
)

// Newcomers are one class. The rest go by gap and by level: 1 reuse, 2 or 3, 4 to 7, and so on.
const (
	newcomers = 0
	classes   = 1 + gaps*(countBits+1)
)

// bands is the number of bands of age. There are two per doubling.
const bands = 25

// A grid has a value for each class and band.
type grid[T any] [classes][bands]T

func (g *grid[T]) at(w table.Word, now uint32) *T {
	return &g[classOf[w.State()]%classes][bandOf(w.Age(now))]
}

var classOf = func() (of [table.States]uint8) {
	for state := maxReuses; state < table.States; state++ {
		level, gap := bits.Len(uint(state%maxReuses+1))-1, state/maxReuses
		of[state] = uint8(level*gaps + gap)
	}
	return of
}()

// newcomer returns the word of a key that has not been seen before. Its state is never 0.
func newcomer(hash uint64, now uint32) table.Word {
	return table.GhostOf(hash).With(1+uint32(uint8(hash>>22))*(maxReuses-1)>>8, now)
}

func isNewcomer(w table.Word) bool { return w.State() < maxReuses }

func reusesOf(w table.Word) uint32 {
	if isNewcomer(w) {
		return 0
	}
	return w.State()%maxReuses + 1
}

// reused returns the word of an entry that is used again now.
func reused(w table.Word, now uint32) table.Word {
	gap := uint32(1)
	if w.Age(now) >= turnover/4 {
		gap = 2 + min(w.Age(now)/turnover, 1)
	}
	return w.With(gap<<countBits|min(reusesOf(w), maxReuses-1), now)
}

// The top ten bits of a float32 count half doublings. Adding 4 makes the first band two ticks wide.
const firstBand = (127 + 2) << 1

func bandOf(age uint32) uint32 { return math.Float32bits(float32(age+4))>>22 - firstBand }

func bandStart(band int) float32 { return math.Float32frombits(uint32(band+firstBand)<<22) - 4 }
