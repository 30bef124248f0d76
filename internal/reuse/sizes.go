package reuse

import "github.com/defter/defter/internal/table"

// Sizes has, for each penalty for size, the tick at which a new key last had it or a neighbouring one. The
// shard's lock guards it.
//
// When the sizes of values change, as after a deploy, the old entries look to the model like ones that are
// waiting out a scan, and small ones have their size in their favour too. But a size that no new key has had
// for a whole turnover is a sign that their traffic is gone.
type Sizes [MaxPenalty + 1]uint16

// note counts the neighbours too, so that a rare size at the edge of the usual ones is not taken for gone.
func (s *Sizes) note(size Penalty, now uint32) {
	s[max(size, 1)-1], s[size], s[min(size+1, MaxPenalty)] = uint16(now), uint16(now), uint16(now)
}

// demote gives the greatest penalty to the entries of such sizes that have gone unused for a turnover, or
// for as many as they had reuses. LRU would have evicted them already.
func (s *Sizes) demote(words []table.Word, penalties []Penalty, now uint32) {
	for i, w := range words {
		bygone := table.Word(s[penalties[i]&MaxPenalty]).Age(now) > turnover
		if bygone && w.Age(now) > turnover*max(1, reusesOf(w)) {
			penalties[i] = MaxPenalty
		}
	}
}
