package reuse

import "github.com/defter/defter/internal/table"

// Evicted keeps the victim's word among the ghosts of its hash, in the place of the oldest. The ghost
// of an entry that was never reused has less to tell, and counts as four times its age.
func (s *Shard) Evicted(word table.Word, ghosts *table.Ghosts) {
	now := s.tick.Load()
	if e := s.evidence.Load(); e != nil && e.waited > 0 {
		e.expose(ghosts[:], e.waited*ghostsPerEntry, ghostsPerEntry*sampleWeight, now)
		e.waited = 0
	}
	oldest := max(staleness(ghosts[0], now), staleness(ghosts[1], now)|1, staleness(ghosts[2], now)|2,
		staleness(ghosts[3], now)|3, staleness(ghosts[4], now)|4, staleness(ghosts[5], now)|5) // a loop takes twice the instructions
	ghosts[uint8(oldest)] = word
}

// staleness leaves the low byte clear. It takes no branch, since which ghosts are newcomers is unpredictable.
func staleness(ghost table.Word, now uint32) uint64 {
	return uint64(ghost.Age(now)+1) * ageFactors[ghost.State()]
}

// ageFactors are by state. That of an empty ghost is 0, and makes it staler than any other.
var ageFactors = func() (factors [table.States]uint64) {
	for state := range factors {
		factors[state] = 1 << 8
		if state < maxReuses {
			factors[state] *= 4
		}
	}
	factors[0] = 1 << 32
	return factors
}()

// ghostOf returns the ghost of the key whose word would be the newcomer, or nil.
func ghostOf(newcomer table.Word, ghosts *table.Ghosts) *table.Word {
	if ghosts == nil {
		return nil
	}
	// As a rule none is even near, which takes no loop to tell.
	nearest := min(ghosts[0]^newcomer, ghosts[1]^newcomer, ghosts[2]^newcomer, ghosts[3]^newcomer, ghosts[4]^newcomer, ghosts[5]^newcomer)
	if !nearest.SameKey(0) {
		return nil
	}
	for i, ghost := range ghosts {
		if ghost.SameKey(newcomer) && (ghost.State() == newcomer.State() || !isNewcomer(ghost)) {
			return &ghosts[i]
		}
	}
	return nil
}

func (s *Shard) countReturn(ghost table.Word, now uint32) {
	if e := s.evidence.Load(); e != nil {
		e.reuses.at(ghost, now).Add(1)
		e.rivalry.miss(ghost.Age(now))
	}
}

// revive takes a ghost out of the history, and returns the word of its key, which is being stored again.
func (s *Shard) revive(ghost *table.Word, now uint32) table.Word {
	word := *ghost
	*ghost = 0
	if word&missed != 0 {
		s.earn(-missCredit)
		return word &^ missed
	}
	s.countReturn(word, now)
	return reused(word, now)
}

// A miss on an evicted key is a reuse. As a rule the key is then stored, and Admit counts it. But a key
// that is written, evicted and only read would teach nothing, so the model must hear of misses too.
//
// That takes the shard's lock, so a learning shard hears of only a sample of them. Each ghost that a miss
// finds earns it credit for hearing of more, which it loses if the key is stored after all.
const (
	missSample = 32 // it always hears of one key in so many
	missCredit = 32
	watchAbove = 2 * missCredit // a few loads may be under way
	maxCredit  = 32 * missCredit

	// missed marks a ghost whose latest reuse was counted by Miss.
	missed = table.Mark
)

// WantsMiss reports whether Miss should hear of the key. It needs no lock, and writes nothing.
func (s *Shard) WantsMiss(hash uint64) bool {
	return s.evidence.Load() != nil && (hash>>32%missSample == 0 || s.watching.Load())
}

// Miss notes that a reader did not find a key. The ghosts are those of its hash, or nil. Misses within
// one tick count once, and so do a miss and the Admit that follows it.
func (s *Shard) Miss(hash uint64, ghosts *table.Ghosts) {
	now := s.tick.Load()
	ghost := ghostOf(newcomer(hash, now), ghosts)
	switch {
	case ghost == nil:
		s.earn(-1)
	case *ghost&missed == 0:
		s.earn(missCredit)
		fallthrough
	case ghost.Stamp() != now:
		s.countReturn(*ghost, now)
		*ghost = reused(*ghost, now) | missed
	}
}

func (s *Shard) earn(credit int) {
	s.credit = min(max(s.credit+credit, 0), maxCredit)
	if watch := s.credit > watchAbove; watch != s.watching.Load() {
		s.watching.Store(watch)
	}
}
