package reuse

import (
	"sync/atomic"

	"github.com/defter/defter/internal/table"
)

// The first few shards learn for all: enough of them to hold learnFrom entries.
const (
	learnFrom   = 4096
	maxLearners = 8
)

// ghostsPerEntry is about how many ghosts a table has room for.
const ghostsPerEntry = 2

// evidence is what a learning shard has seen and not yet folded into the model. The shard's lock
// guards all that is not atomic.
type evidence struct {
	reuses   grid[atomic.Uint32]
	exposure grid[float32]
	rivalry  rivalry

	sampled moment  // when the last sample was taken
	waited  float32 // the ticks that all entries had waited since the sample before, until ghosts are charged too

	folded [classes]moment
	folds  int
	pause  int // evictions until the next fold
}

func newEvidence(now moment) *evidence {
	e := &evidence{sampled: now}
	for class := range e.folded {
		e.folded[class] = now
	}
	return e
}

// expose shares ticks of waiting, and a weight for the rivalry, equally among words, some of which may be empty.
func (e *evidence) expose(words []table.Word, ticks float32, weight int, now uint32) {
	each, count := ticks/float32(len(words)), uint16(weight/len(words))
	for _, w := range words {
		if w != 0 {
			band := bandOf(w.Age(now))
			e.exposure[classOf[w.State()]%classes][band] += each
			e.rivalry.ages[band] += count
		}
	}
}

func (e *evidence) take(class, band int) (reuses, exposure float32) {
	if count := &e.reuses[class][band]; count.Load() != 0 {
		reuses = float32(count.Swap(0))
	}
	exposure, e.exposure[class][band] = e.exposure[class][band], 0
	return reuses, exposure
}

// nextClass gives every other turn to newcomers, for the sake of the trend. Half the rest go by a
// sampled entry, which favours the classes that fill the cache, and half go round.
func (e *evidence) nextClass(sampled table.Word) int {
	switch e.folds++; e.folds % 4 {
	case 0:
		return int(classOf[sampled.State()])
	case 2:
		return 1 + e.folds/4%(classes-1)
	default:
		return newcomers
	}
}

// learn takes the sample to stand for all the shard's entries since the last one, and now and then
// folds a class into the model. In most shards it does nothing.
func (s *Shard) learn(sample []table.Word, penalties []Penalty, stamp uint32) {
	e, now := s.evidence.Load(), moment(s.clock.Load())
	if e == nil {
		if s.index >= s.learners {
			return
		}
		e = newEvidence(now)
		s.evidence.Store(e)
	}
	e.sampled, e.waited = now, float32(now.since(e.sampled)*float64(s.capacity))
	e.rivalry.beginSample(penalties, s.learners*s.capacity)
	e.expose(sample, e.waited, sampleWeight, stamp)

	if e.pause -= 1 + s.waived; e.pause > 0 || !s.model.mu.TryLock() {
		return
	}
	defer s.model.mu.Unlock()
	class := e.nextClass(sample[0])
	s.model.fold(e, class, now.since(e.folded[class])/turnover/float64(s.learners)) // each ages it by a share
	e.folded[class] = now
	// A young model has much to gain from every fold. Later, about one a tick among all the learners will do.
	e.pause = min(2+e.folds/64, 4+s.learners*s.capacity/turnover, 64)
}
