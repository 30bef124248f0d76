package reuse

import (
	"math"

	"github.com/defter/defter/internal/table"
)

// Evicted keeps the victim's word among the ghosts of its hash, in the place of the oldest. The ghost
// of an entry that was never reused has less to tell, and counts as four times its age.
func (s *Shard) Evicted(word table.Word, ghosts *table.Ghosts) {
	now := s.tick.Load()
	if e := s.evidence.Load(); e != nil && e.waited > 0 {
		e.expose(ghosts[:], e.waited*ghostsPerEntry, now)
		e.rivalry.sampleGhosts(ghosts, now)
		e.waited = 0
	}
	var oldest uint32
	for i, ghost := range ghosts {
		age := ghost.Age(now)
		if isNewcomer(ghost) {
			age *= 4
		}
		if ghost == 0 {
			age = math.MaxUint32
		}
		oldest = max(oldest, age<<8|uint32(i))
	}
	ghosts[uint8(oldest)] = word
}

// ghostOf returns the ghost of the key whose word would be the newcomer, or nil.
func ghostOf(newcomer table.Word, ghosts *table.Ghosts) *table.Word {
	if ghosts == nil {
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
