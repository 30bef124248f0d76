package reuse

import (
	"math"
	"sync/atomic"

	"github.com/defter/defter/internal/table"
)

// A rivalry is a learning shard's account of how LRU would have fared in its place.
//
// LRU would hold the youngest of the entries and ghosts, as many as there are entries. So the samples
// give its horizon: the age at which it would evict. A hit on an entry beyond the horizon is won from
// LRU, and a miss on a ghost within it is lost. But where penalties differ, large or cheap entries are
// meant to go young, and only the youngest count as lost.
type rivalry struct {
	horizon atomic.Uint32
	won     atomic.Uint32
	lost    uint32
	young   uint32  // the age below which a miss is lost
	noise   float32 // a regret that chance could explain

	samples uint16
	ages    [bands]uint16 // of the entries and ghosts in those samples
}

const (
	samplesPerHorizon = 16
	sampleWeight      = 1024 // what a sample of entries adds to ages

	// These two give the model the benefit of the doubt, as in a loop that only just fails to fit.
	lruShare  = 0.9 // of the entries, that LRU is taken to hold
	wonWeight = 1.2

	// In turnovers. Regret fades fast, because under LRU a scan would flush the cache. A lead fades more
	// slowly, so that traffic that swings is not followed half a swing late.
	regretLife = 0.15
	leadLife   = 0.5
)

func (r *rivalry) hit(age uint32) {
	if age >= r.horizon.Load() {
		r.won.Add(1)
	}
}

func (r *rivalry) miss(age uint32) {
	if age < r.young {
		r.lost++
	}
}

// beginSample is told how many entries all the learning shards hold.
func (r *rivalry) beginSample(penalties []Penalty, entries int) {
	if r.samples == samplesPerHorizon {
		horizon := r.findHorizon()
		r.horizon.Store(horizon)
		r.young = uint32(float64(horizon) / math.Sqrt(spread(penalties)))
		r.samples, r.ages = 0, [bands]uint16{}
		r.noise = 6 + float32(entries)/2048 // now and then a stranger is taken for a ghost
	}
	r.samples++
}

// spread returns the factor by which the greatest of the penalties lowers a rank more than the least.
func spread(penalties []Penalty) float64 {
	least, greatest := Penalty(MaxPenalty), Penalty(0)
	for _, p := range penalties {
		least, greatest = min(least, p&MaxPenalty), max(greatest, p&MaxPenalty)
	}
	return math.Exp2(float64(greatest-least) / 4)
}

func (r *rivalry) findHorizon() uint32 {
	room := float32(lruShare * samplesPerHorizon * sampleWeight)
	for band, weight := range r.ages {
		if float32(weight) > room {
			return uint32(bandStart(band) + (bandStart(band+1)-bandStart(band))*room/float32(weight))
		}
		room -= float32(weight)
	}
	return table.StampMask
}

// score moves a shard's wins and losses into the model, whose own have aged by so many turnovers. Ranking
// by age loses nothing more, so the regret then fades, and the ranks get another try. It needs m.mu.
func (m *Model) score(r *rivalry, turnovers float64) {
	life := regretLife
	if m.regret < 0 {
		life = leadLife
	}
	latest := float32(r.lost) - wonWeight*float32(r.won.Swap(0))
	r.lost = 0
	m.regret = min(fade(m.regret, float32(math.Exp2(-turnovers/life)), latest), 2*r.noise)
	if behind := m.regret > r.noise; behind != m.byAge.Load() {
		m.byAge.Store(behind)
		m.wasBehind = true
	}
}

// A ranking orders entries for eviction.
type ranking struct {
	ranks *grid[atomic.Uint32]
	ties  uint32 // flips the bits of an age: with none the youngest of equals goes first, and with all the oldest
}

// ageRanks are inverse to age, so that penalties still have their say.
var ageRanks = func() (ranks *grid[atomic.Uint32]) {
	ranks = new(grid[atomic.Uint32])
	for class := range classes {
		for band := range bands {
			ranks[class][band].Store(math.Float32bits(1 / bandStart(band+1)))
		}
	}
	return ranks
}()

func (m *Model) ranking() ranking {
	if m.byAge.Load() {
		return ranking{ageRanks, table.StampMask}
	}
	return ranking{&m.ranks, 0}
}

// of returns the bits of a float32, which are near its logarithm.
func (r ranking) of(w table.Word, penalty Penalty, now uint32) uint32 {
	return r.ranks.at(w, now).Load() + uint32(^penalty&MaxPenalty)<<stepShift
}
