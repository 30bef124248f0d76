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
	cache  Member
	asked  int64        // its cap when it was added
	left   atomic.Bool  // it was removed or closed
	target atomic.Int64 // its cap in the newest plan

	weight float64 // guarded by the pool's lock

	// Once it has joined, only the pool's goroutine uses these.
	last    defter.Stats // at the last round of trades
	lookups float64      // recent ones; older ones fade
}

func newMember(cache Member) *member {
	asked := cache.MaxBytes()
	m := &member{cache: cache, asked: asked, weight: float64(asked), last: cache.Stats()}
	m.target.Store(asked)
	return m
}

// apply moves the cap to its target, and reports whether it got there. Several goroutines may be at it,
// so each goes round again if a newer plan has overtaken the cap that it set.
func (m *member) apply() bool {
	for {
		target := m.target.Load()
		reached := m.approach(target)
		if m.target.Load() == target {
			return reached
		}
	}
}

// setCap reports whether the cache has that cap now.
func (m *member) setCap(n int64) (ok bool) {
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

// approach sets the cap to n, or to near the least that the cache accepts. It reports whether it got to n.
func (m *member) approach(n int64) bool {
	if m.left.Load() {
		return false
	}
	reached := m.setCap(n)
	if reached {
		return true
	}
	for refused, accepted := n, m.cache.MaxBytes(); accepted-refused > 1+accepted/32 && !m.left.Load(); {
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

// pruneLocked forgets the members that have left. Those that have traded make up what these had won or lost.
func (p *Pool) pruneLocked() {
	before := len(p.members)
	p.members = slices.DeleteFunc(p.members, func(m *member) bool {
		left := m.left.Load()
		if left && p.byCache[m.cache] == m {
			delete(p.byCache, m.cache)
		}
		return left
	})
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
//
// Lowering a cap runs OnRemove, so it holds no lock and waits for no other call. Calls may therefore
// overlap or nest, and the newest plan prevails.
func (p *Pool) setCaps() (fits bool) {
	stuck := map[*member]int64{} // the caps of those that cannot shrink to their share
	for !p.isClosed() {
		plan := p.plan(stuck)
		before := len(stuck)
		for _, m := range plan.members {
			if m.target.Load() >= m.cache.MaxBytes() {
				continue
			}
			reached := m.apply()
			if !reached {
				stuck[m] = m.cache.MaxBytes()
			}
		}
		if len(stuck) > before {
			continue
		}
		for _, m := range plan.members {
			if p.plans.Load() != plan.number { // the newer plan may have caps yet to lower
				break
			}
			m.apply() // even if the cap is the same, to learn whether the cache is closed
		}
		return plan.fits
	}
	return true
}

// A plan is one sharing of the budget. The caps are in the members' targets.
type plan struct {
	number  uint64
	members []*member // those that are not stuck
	fits    bool
}

// plan lets the stuck members keep their caps, and divides what is left among the rest.
func (p *Pool) plan(stuck map[*member]int64) plan {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pruneLocked()
	members, room := make([]*member, 0, len(p.members)), p.budget
	p.weight = 0
	for _, m := range p.members {
		p.weight += m.weight
		if kept, ok := stuck[m]; ok {
			m.target.Store(kept)
			room -= kept
		} else {
			members = append(members, m)
		}
	}
	free := room - int64(len(members))
	p.spare = p.spareLocked(max(0, free))
	divide(room-p.spare, members)
	return plan{p.plans.Add(1), members, free >= 0}
}

const (
	// In a pool of up to this many caches, each Add gives every cache its exact share.
	smallPool = 64
	// The most of its room that a larger pool keeps back.
	maxSpare = 1.0 / 16
)

// spareLocked returns how much to keep back, so that a run of Adds does not change every cap each time.
// It expects as much weight again as has joined lately. The next round of trades hands out what is unused.
func (p *Pool) spareLocked(free int64) int64 {
	if len(p.members) <= smallPool {
		return 0
	}
	return portion(free, min(p.added, maxSpare*p.weight), p.weight)
}

// divide shares the room by weight. Each cap is at least 1, which is the least that a cache accepts.
func divide(room int64, members []*member) {
	var total float64
	for _, m := range members {
		total += m.weight
	}
	for i, m := range members {
		after := int64(len(members) - 1 - i)
		share := max(1, min(portion(room, m.weight, total), room-after))
		m.target.Store(share)
		room, total = room-share, total-m.weight
	}
}

func portion(room int64, weight, total float64) int64 {
	return int64(min(float64(room)*weight/total, 1<<62))
}
