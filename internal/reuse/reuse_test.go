package reuse

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/table"
)

func newShard() (*Shard, *atomic.Uint32) {
	tick := new(atomic.Uint32)
	return NewModel(1).NewShard(0, tick), tick
}

func cellOf(w table.Word) *table.Cell {
	cell := new(table.Cell)
	cell.Revise(0, w)
	return cell
}

func TestEveryAgeIsInItsBand(t *testing.T) {
	for age := range uint32(table.StampMask + 1) {
		band := int(bandOf(age))
		if band >= bands || float32(age) < bandStart(band) || float32(age) >= bandStart(band+1) {
			t.Fatalf("age %d is in band %d", age, band)
		}
	}
}

func TestReusesAreCountedAcrossAWrapOfTheStamp(t *testing.T) {
	for gap, wait := range map[int]uint32{1: turnover/4 - 1, 2: turnover - 1, 3: turnover} {
		now := uint32(table.StampMask - 20)
		w := newcomer(rand.Uint64(), now)
		require.EqualValues(t, newcomers, classOf[w.State()])
		for n := 1; n <= 2*maxReuses; n++ {
			now = (now + wait) & table.StampMask
			w = reused(w, now)
			level := int(math.Log2(float64(min(n, maxReuses))))
			require.EqualValues(t, min(n, maxReuses), reusesOf(w))
			require.EqualValues(t, level*gaps+gap, classOf[w.State()])
		}
	}
}

func TestRankIsTheBestOverAllTimesToGiveUp(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		m := NewModel(1)
		for band := range bands {
			m.reuses[newcomers][band] = float32(math.Exp2(10 * random.Float64()))
			m.exposure[newcomers][band] = 1e4 * (bandStart(band) + 1)
		}
		m.rank(newcomers)

		for from := range bands {
			var hits, ticks, best float64
			for step := 2*from + 1; step < 2*bands; step++ {
				band := step / 2
				hazard, span := float64(m.hazard(newcomers, band)), float64(bandStart(band+1)-bandStart(band))/2
				held := (1 - hits) * span / (1 + hazard*span)
				hits, ticks = hits+hazard*held, ticks+held
				best = max(best, hits/ticks)
			}
			require.InEpsilon(t, best, math.Float32frombits(m.ranks[newcomers][from].Load()), 1e-3)
		}
	}
}

func TestAGhostGivesItsKeyBackItsState(t *testing.T) {
	s, _ := newShard()
	var ghosts table.Ghosts
	for n := range uint32(5) {
		w := s.Admit(0xfeedface, &ghosts, 100, 1)
		assert.Equal(t, n, reusesOf(w))
		assert.Zero(t, ghosts)
		s.Evicted(w, &ghosts)
	}
}

func TestStrangersAreSeldomTakenForGhosts(t *testing.T) {
	const keys = 200_000
	s, _ := newShard()
	random := rand.New(rand.NewPCG(1, 2))
	var ghosts table.Ghosts
	mistaken := 0
	for range keys {
		if w := s.Admit(random.Uint64(), &ghosts, 1000, 1); isNewcomer(w) {
			s.Evicted(w, &ghosts)
		} else {
			mistaken++
		}
	}
	assert.Less(t, mistaken, keys/4000) // the tag alone would give one in 340
}

// learner returns a shard that gathers evidence, and a set with the ghost of each hash.
func learner(hashes ...uint64) (*Shard, *table.Ghosts) {
	s, _ := newShard()
	ghosts := new(table.Ghosts)
	for _, hash := range hashes {
		w := s.Admit(hash, nil, 1000, 1)
		s.Victim([]table.Word{w}, alike, 0, 0)
		s.Evicted(w, ghosts)
	}
	return s, ghosts
}

func unfoldedReuses(s *Shard) (n uint32) {
	for class := range classes {
		for band := range bands {
			n += s.evidence.Load().reuses[class][band].Load()
		}
	}
	return n
}

func TestMissesAndTheAdmitThatFollowsAreOneReuse(t *testing.T) {
	const hash = 0xfeedface
	s, ghosts := learner(hash)
	s.Miss(hash, ghosts)
	s.Miss(hash, ghosts)
	assert.EqualValues(t, 1, unfoldedReuses(s))

	s.advance(5 << 32) // the load is slow
	w := s.Admit(hash, ghosts, 1000, 1)
	assert.EqualValues(t, 1, unfoldedReuses(s))
	assert.EqualValues(t, 1, reusesOf(w))
	assert.Zero(t, *ghosts)
}

func TestEveryMissIsWantedOnlyWhileMissedKeysAreNotStored(t *testing.T) {
	const unsampled = 1 << 32
	hashes := []uint64{0x11000, 0x22000, 0x33000, 0x44000}
	s, ghosts := learner(hashes...)
	for _, hash := range hashes {
		require.True(t, s.WantsMiss(hash))
		s.Miss(hash, ghosts)
		s.Evicted(s.Admit(hash, ghosts, 1000, 1), ghosts)
		require.False(t, s.WantsMiss(unsampled))
	}
	for _, hash := range hashes {
		s.Miss(hash, ghosts)
	}
	assert.True(t, s.WantsMiss(unsampled))
	for range maxCredit {
		s.Miss(unsampled, nil)
	}
	assert.False(t, s.WantsMiss(unsampled), "misses on strangers teach nothing")
}

func TestAFewReusesOverruleAPriorThatHasLostToLRU(t *testing.T) {
	m := NewModel(1)
	m.reuses[newcomers][0], m.exposure[newcomers][0] = 50, 500
	assert.Less(t, m.hazard(newcomers, 0), float32(0.01))
	m.score(&rivalry{lost: 100, noise: 6}, 0)
	assert.InEpsilon(t, 0.1, m.hazard(newcomers, 0), 0.05)
	m.exposure[newcomers][0] = 0
	assert.LessOrEqual(t, m.hazard(newcomers, 0), float32(1))
}

func TestTheOldestGoesWhileLRUWouldDoBetter(t *testing.T) {
	s, tick := newShard()
	s.Admit(1, nil, 1000, 1)
	tick.Store(10)
	sample := []table.Word{newcomer(1, 10), reused(newcomer(2, 0), 0)}
	victim := func() int { return s.Victim(sample, alike, 0, 0) }
	s.learners = 0 // so that only this test keeps score

	s.model.score(&rivalry{lost: 6, noise: 6}, 0)
	assert.Equal(t, 0, victim())
	s.model.score(&rivalry{lost: 1000, noise: 6}, 0)
	assert.Equal(t, 1, victim())
	s.model.score(&rivalry{noise: 6}, 2*regretLife)
	assert.Equal(t, 0, victim(), "however great the regret was")
}

func TestPenaltyOfACost(t *testing.T) {
	var c Costs
	for range 2 * costsToMean {
		c.Note(time.Millisecond)
	}
	typical := int(c.Penalty(0, 0, 0))
	for cost, steps := range map[time.Duration]int{
		time.Millisecond: 0, 2 * time.Millisecond: -4, time.Millisecond / 16: 16, 1: costSteps, math.MaxInt64: -costSteps,
	} {
		assert.EqualValues(t, typical+steps, c.Penalty(0, cost, 0), cost)
	}
	assert.EqualValues(t, typical, c.Penalty(0, time.Hour, 64*turnover))
	assert.EqualValues(t, typical+5, c.Penalty((MaxPenalty+1)|5, 0, 0), "a label has flags too")
	assert.EqualValues(t, MaxPenalty, c.Penalty(MaxPenalty, 1, 0))

	for range 10 * costsToMean {
		c.Note(time.Second)
	}
	assert.EqualValues(t, typical, c.Penalty(0, time.Second, 0))
}

func TestHitsAloneMoveTimeAndThenLeaveItStill(t *testing.T) {
	s, tick := newShard()
	cells := make([]*table.Cell, 500)
	for i := range cells {
		cells[i] = cellOf(s.Admit(rand.Uint64(), nil, 1000, 1))
	}
	readAll := func() (writes int) {
		for _, cell := range cells {
			before := cell.Load()
			if s.Hit(cell); cell.Load() != before {
				writes++
			}
		}
		return writes
	}

	before := tick.Load()
	for range 100 {
		readAll()
	}
	assert.Greater(t, tick.Load(), before)
	clock := s.clock.Load()
	assert.Zero(t, readAll())
	assert.Equal(t, clock, s.clock.Load())
}

func TestHitLeavesAProtectedEntryAlone(t *testing.T) {
	s, tick := newShard()
	tick.Store(5)
	cell := cellOf(table.GhostOf(0xfeedface))
	s.Hit(cell)
	assert.Equal(t, table.GhostOf(0xfeedface), cell.Load())
}

func TestTheStampNeverGoesBack(t *testing.T) {
	const workers = 4
	s, tick := newShard()
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for range table.StampMask / workers {
				before := tick.Load()
				s.advance(1 << 32)
				assert.Greater(t, tick.Load(), before)
			}
		})
	}
	wg.Wait()
}

// alike is the penalties of a sample whose entries are of one size.
var alike = make([]Penalty, 16)

func TestVictim(t *testing.T) {
	s, _ := newShard()
	once := s.Admit(1, nil, 1000, 1)
	twice := reused(once, 0)
	assert.Equal(t, 1, s.Victim([]table.Word{twice, once, twice}, alike, twice, 0))
	assert.Equal(t, -1, s.Victim([]table.Word{twice, once}, alike, once, 0), "of equals, the newest")
	assert.Equal(t, 0, s.Victim([]table.Word{twice}, alike, 0, 0))
	assert.Equal(t, 1, s.Victim([]table.Word{once, once}, []Penalty{SizePenalty(100), SizePenalty(200)}, once, SizePenalty(100)), "of equals, the largest")
}

func TestASampleStandsForMoreWhileNewcomersKeepLosing(t *testing.T) {
	s, _ := newShard()
	once := s.Admit(1, nil, 1000, 1)
	twice := reused(once, 0)
	waived := func() (n int) {
		for s.Rejects(once, 0) {
			n++
		}
		return n
	}
	assert.Zero(t, waived())
	for _, want := range []int{2, 4, 6, maxTrusted, maxTrusted} {
		s.Victim([]table.Word{twice}, alike, once, 0)
		assert.False(t, s.Rejects(twice.With(1<<countBits|(maxReuses-1), 0), 0), "it outranks the sample")
		assert.Equal(t, want, waived())
	}
	s.Victim([]table.Word{once}, alike, twice, 0)
	assert.Zero(t, waived())
}

func TestEvidenceFadesWithoutTurningSubnormal(t *testing.T) {
	const leastNormal = 0x1p-126
	m, e := NewModel(1), newEvidence(0)
	e.reuses[newcomers][0].Store(1)
	e.exposure[newcomers][0] = 1
	for range 200 {
		m.fold(e, newcomers, 0.7*halfLife)
	}
	for _, sum := range []float32{m.reuses[newcomers][0], m.exposure[newcomers][0], m.trend.seen, m.trend.expected} {
		assert.Greater(t, sum, float32(leastNormal))
		assert.Less(t, sum, float32(1e-6))
	}
}

func TestFewShardsLearnAndAllAreSmall(t *testing.T) {
	for capacity, want := range map[int]int{1: maxLearners, 1024: 4, 1 << 30: 1} {
		m, learners := NewModel(64), 0
		for i := range 64 {
			s := m.NewShard(i, new(atomic.Uint32))
			w := s.Admit(1, nil, capacity, 1)
			require.Nil(t, s.evidence.Load())
			s.Victim([]table.Word{w}, alike, 0, 0)
			if s.evidence.Load() != nil {
				learners++
			}
		}
		assert.Equal(t, want, learners)
	}
	// None of this is charged to a cache's MaxBytes.
	assert.LessOrEqual(t, int(unsafe.Sizeof(Model{})), 5<<10)
	assert.LessOrEqual(t, int(unsafe.Sizeof(evidence{})), 3456)
	assert.LessOrEqual(t, int(unsafe.Sizeof(Shard{})), 128)
}

// randomWords returns words of every state and of ages up to 16 turnovers, at stamp 0.
func randomWords(n int) []table.Word {
	words := make([]table.Word, n)
	for i := range words {
		words[i] = table.GhostOf(rand.Uint64()).With(1+rand.Uint32N(table.States-1), -rand.Uint32N(16*turnover))
	}
	return words
}

func BenchmarkVictim(b *testing.B) {
	for index, name := range []string{"learning", "other"} {
		b.Run(name, func(b *testing.B) {
			s := NewModel(2).NewShard(index, new(atomic.Uint32))
			s.Admit(1, nil, learnFrom, 1)
			words := randomWords(4096 + 17)
			for i := 0; b.Loop(); i = (i + 17) % 4096 {
				s.Victim(words[i:i+16], alike, words[i+16], 0)
			}
		})
	}
}

func BenchmarkFold(b *testing.B) {
	m, e, words := NewModel(1), newEvidence(0), randomWords(4096)
	for i := 0; b.Loop(); i++ {
		w := words[i%len(words)]
		e.reuses.at(w, 0).Add(1)
		*e.exposure.at(w, 0) += 1000
		m.fold(e, i%classes, 0.01)
	}
}

func TestSizeBoundIsJustOverTheSize(t *testing.T) {
	for size := 16; size < 1<<29; size += 1 + size/7 {
		bound := SizeBound(SizePenalty(int64(size)))
		require.True(t, size < bound && bound <= (size+1)*3/2, "%d for %d", bound, size)
	}
}
