package autosize

import (
	"errors"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"github.com/defter/defter"
)

// A member's part of the budget is in proportion to its weight. The weights add up to what the members
// asked for, so one that does not trade keeps its share.
type member struct {
	cache Member
	asked int64       // its cap when it was added
	left  atomic.Bool // it was removed or closed

	weight  float64
	last    defter.Stats // at the last round of trades
	lookups float64      // recent ones; older ones fade
}

func newMember(cache Member) *member {
	asked := cache.MaxBytes()
	return &member{cache: cache, asked: asked, weight: float64(asked), last: cache.Stats()}
}

// setCap reports whether the cache has that cap now.
func (m *member) setCap(n int64) (ok bool) {
	if m.left.Load() {
		return false
	}
	defer func() {
		if value := recover(); value != nil { // callbacks run once the cap is set
			slog.Error("autosize: OnRemove panicked", "panic", value, "stack", string(debug.Stack()))
			ok = true
		}
	}()
	err := m.cache.SetMaxBytes(n)
	if errors.Is(err, defter.ErrClosed) {
		m.left.Store(true)
	}
	return err == nil
}

// shrink lowers the cap to n, or to near the least that the cache accepts. It reports whether it got to n.
func (m *member) shrink(n int64) bool {
	reached := m.setCap(n)
	if reached {
		return true
	}
	for refused, accepted := n, m.cache.MaxBytes(); accepted-refused > 1+accepted/32; {
		middle := refused + (accepted-refused)/2
		ok := m.setCap(middle)
		if ok {
			accepted = middle
		} else {
			refused = middle
		}
	}
	return false
}

// The methods below need p.turn.

// prune forgets the members that have left. Those that have traded make up what these had won or lost.
func (p *Pool) prune() {
	before := len(p.members)
	p.members = slices.DeleteFunc(p.members, func(m *member) bool { return m.left.Load() })
	if len(p.members) == before {
		return
	}
	var won, lost float64
	for _, m := range p.members {
		won += max(0, m.balance())
		lost += max(0, -m.balance())
	}
	for _, m := range p.members {
		switch balance := m.balance(); {
		case balance > 0:
			m.weight = float64(m.asked) + balance*min(1, lost/won)
		case balance < 0:
			m.weight = float64(m.asked) + balance*min(1, won/lost)
		}
	}
}

// balance is the weight that the member has won in trades.
func (m *member) balance() float64 { return m.weight - float64(m.asked) }

// setCaps shares out the budget, and reports whether the caps are within it. No cap rises until the
// others have fallen.
func (p *Pool) setCaps() (fits bool) {
	p.prune()
	if p.isClosed() {
		return true
	}
	members, room := slices.Clone(p.members), p.budget
	caps := divide(room, members)
	for i := 0; i < len(members); i++ {
		m := members[i]
		if caps[i] >= m.cache.MaxBytes() {
			continue
		}
		reached := m.shrink(caps[i])
		if reached {
			continue
		}
		// It keeps what it cannot give up, and the rest start again with what is left.
		if !m.left.Load() {
			room -= m.cache.MaxBytes()
		}
		members = slices.Delete(members, i, i+1)
		caps, i = divide(room, members), -1
	}
	for i, m := range members {
		m.setCap(caps[i]) // even if it is the same, to learn whether the cache is closed
	}
	return room >= int64(len(members))
}

// divide shares the room by weight. Each cap is at least 1, which is the least that a cache accepts.
func divide(room int64, members []*member) []int64 {
	var total float64
	for _, m := range members {
		total += m.weight
	}
	caps := make([]int64, len(members))
	for i, m := range members {
		after := int64(len(members) - 1 - i)
		share := min(float64(room)*m.weight/total, 1<<62)
		caps[i] = max(1, min(int64(share), room-after))
		room, total = room-caps[i], total-m.weight
	}
	return caps
}
