package reuse

import "github.com/defter/defter/internal/table"

// sizes has, for each penalty for size, the tick at which a new key last had it or a neighbouring one. The
// shard's lock guards it.
//
// When the sizes of values change, as after a deploy, the old entries look to the model like ones that are
// waiting out a scan, and small ones have their size in their favour too. But a size that no new key has had
// for long is a sign that their traffic is gone.
type sizes [MaxPenalty + 1]uint16

func neighbours(size Penalty) (smaller, larger Penalty) {
	return max(size, 1) - 1, min(size+1, MaxPenalty)
}

// note counts the neighbours too, so that a rare size at the edge of the usual ones is not taken for gone.
func (s *sizes) note(size Penalty, now uint32) {
	smaller, larger := neighbours(size)
	s[smaller], s[size], s[larger] = uint16(now), uint16(now), uint16(now)
}

func (s *sizes) absence(size Penalty, now uint32) uint32 { return table.Word(s[size]).Age(now) }

// demote gives the greatest penalty to the entries whose traffic is gone. Returning is Model.returning.
func (s *sizes) demote(words []table.Word, penalties []Penalty, now uint32, returning bool) {
	for i, w := range words {
		size := penalties[i] & MaxPenalty
		if s.absence(size, now) > turnover/2 && s.isGone(w, size, now, returning) {
			penalties[i] = MaxPenalty
		}
	}
}

// isGone waits a turnover, after which LRU would have evicted the entry. In what may be a scan, it waits
// one for each reuse. Otherwise half of one will do, if no size has come that is anywhere near.
func (s *sizes) isGone(w table.Word, size Penalty, now uint32, returning bool) bool {
	if !returning {
		return s.absence(size, now) > turnover && w.Age(now) > turnover*max(1, reusesOf(w))
	}
	smaller, larger := neighbours(size)
	idle := min(w.Age(now), s.absence(size, now))
	return idle > turnover || min(idle, s.absence(smaller, now), s.absence(larger, now)) > turnover/2
}
