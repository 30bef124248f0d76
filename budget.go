package defter

import (
	"math"
	"sync/atomic"
)

const noLimit = math.MaxInt64

// usage is an amount of room, in the units of both caps.
type usage struct{ entries, bytes int64 }

func (u usage) plus(v usage) usage      { return usage{u.entries + v.entries, u.bytes + v.bytes} }
func (u usage) minus(v usage) usage     { return usage{u.entries - v.entries, u.bytes - v.bytes} }
func (u usage) times(n int64) usage     { return usage{u.entries * n, u.bytes * n} }
func (u usage) within(limit usage) bool { return u.entries <= limit.entries && u.bytes <= limit.bytes }

// A tally is a usage that goroutines share.
type tally struct{ entries, bytes atomic.Int64 }

func (t *tally) load() usage { return usage{t.entries.Load(), t.bytes.Load()} }

func (t *tally) store(u usage) {
	t.entries.Store(u.entries)
	t.bytes.Store(u.bytes)
}

// add does not write a part that stays the same, which keeps the tally's cache line shared.
func (t *tally) add(u usage) {
	if u.entries != 0 {
		t.entries.Add(u.entries)
	}
	if u.bytes != 0 {
		t.bytes.Add(u.bytes)
	}
}

// A budget is a limit that every stripe draws on. Room is drawn before it is filled, so the limit
// holds whenever anyone looks.
type budget struct {
	limit tally
	used  tally // what is held, and what writers have drawn and not yet filled
}

func (b *budget) overdrawn() bool { return !b.used.load().within(b.limit.load()) }

// A purse is the room that one writer has drawn or freed, and not yet filled. No other writer can
// take it, so a large value cannot be starved by small ones. And a writer that evicts one entry to
// store another leaves the budget untouched.
type purse struct{ held usage }

// cover draws from b until the purse holds need, and reports whether it does.
func (p *purse) cover(b *budget, need usage) bool {
	return draw(&p.held.entries, need.entries, &b.used.entries, &b.limit.entries) &&
		draw(&p.held.bytes, need.bytes, &b.used.bytes, &b.limit.bytes)
}

func draw(held *int64, need int64, used, limit *atomic.Int64) bool {
	for short := need - *held; short > 0; {
		before := used.Load()
		if short > limit.Load()-before {
			return false
		}
		if used.CompareAndSwap(before, before+short) {
			*held = need
			break
		}
	}
	return true
}

// fill records that room was filled, or freed if u is negative.
func (p *purse) fill(u usage) { p.held = p.held.minus(u) }

// refund gives back to b all that the purse holds.
func (p *purse) refund(b *budget) {
	b.used.add(p.held.times(-1))
	p.held = usage{}
}
