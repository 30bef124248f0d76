// Package budget shares a limit on entries and bytes among writers, without a lock.
package budget

import (
	"math"
	"sync/atomic"
)

// NoLimit is the limit of a part that has none.
const NoLimit = math.MaxInt64

// Usage is an amount of room, in the units of both caps.
type Usage struct{ Entries, Bytes int64 }

// Plus returns the sum.
func (u Usage) Plus(v Usage) Usage { return Usage{u.Entries + v.Entries, u.Bytes + v.Bytes} }

// Minus returns the difference.
func (u Usage) Minus(v Usage) Usage { return Usage{u.Entries - v.Entries, u.Bytes - v.Bytes} }

// Negated returns the opposite.
func (u Usage) Negated() Usage { return Usage{-u.Entries, -u.Bytes} }

// Within reports whether neither part exceeds the limit.
func (u Usage) Within(limit Usage) bool { return u.Entries <= limit.Entries && u.Bytes <= limit.Bytes }

// A Tally is a Usage that goroutines share.
type Tally struct{ Entries, Bytes atomic.Int64 }

// Load reads the two parts, one after the other.
func (t *Tally) Load() Usage { return Usage{t.Entries.Load(), t.Bytes.Load()} }

// Store writes the two parts, one after the other.
func (t *Tally) Store(u Usage) {
	t.Entries.Store(u.Entries)
	t.Bytes.Store(u.Bytes)
}

// Add does not write a part that stays the same, which keeps the tally's cache line shared.
func (t *Tally) Add(u Usage) {
	if u.Entries != 0 {
		t.Entries.Add(u.Entries)
	}
	if u.Bytes != 0 {
		t.Bytes.Add(u.Bytes)
	}
}

// A Budget is a limit that every shard draws on. Room is reserved before it is filled, so the limit
// holds whenever anyone looks.
type Budget struct {
	Limit Tally
	_     [48]byte // keeps writes to Used off the cache line of Limit
	Used  Tally    // what is filled, and what is reserved
	_     [48]byte
}

// Overdrawn reports whether more is used than the limit allows, as after the limit is lowered.
func (b *Budget) Overdrawn() bool { return !b.Used.Load().Within(b.Limit.Load()) }

// TakeEntry draws one entry, if there is room, for a writer that is sure to fill it.
func (b *Budget) TakeEntry() bool {
	var held int64
	return draw(&held, 1, &b.Used.Entries, &b.Limit.Entries)
}

// A Reservation is the room that one writer has drawn or freed, and not yet filled. No other writer
// can take it, so a large value cannot be starved by small ones. And a writer that evicts one entry
// to store another leaves the budget untouched.
type Reservation struct{ held Usage }

// CoverEntries draws from b until the reservation holds n entries, and reports whether it does.
func (r *Reservation) CoverEntries(b *Budget, n int64) bool {
	return n <= r.held.Entries || draw(&r.held.Entries, n, &b.Used.Entries, &b.Limit.Entries)
}

// CoverBytes is CoverEntries for bytes.
func (r *Reservation) CoverBytes(b *Budget, n int64) bool {
	return n <= r.held.Bytes || draw(&r.held.Bytes, n, &b.Used.Bytes, &b.Limit.Bytes)
}

// Cover is CoverEntries and then CoverBytes.
func (r *Reservation) Cover(b *Budget, need Usage) bool {
	return r.CoverEntries(b, need.Entries) && r.CoverBytes(b, need.Bytes)
}

func draw(held *int64, need int64, used, limit *atomic.Int64) bool {
	for short := need - *held; ; {
		before := used.Load()
		if short > limit.Load()-before {
			return false
		}
		if used.CompareAndSwap(before, before+short) {
			*held = need
			return true
		}
	}
}

// Fill records that room was filled, or freed if u is negative.
func (r *Reservation) Fill(u Usage) { r.held = r.held.Minus(u) }

// Empty reports whether there is nothing to refund.
func (r *Reservation) Empty() bool { return r.held == Usage{} }

// Refund gives back to b all that the reservation holds.
func (r *Reservation) Refund(b *Budget) {
	b.Used.Add(r.held.Negated())
	r.held = Usage{}
}
