package table

import (
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/counter"
	"github.com/defter/defter/internal/erased"
)

// Hits is the short way to the usual hit in a cache's tables: the key is an integer or a short string, it is in the
// first slot that matches, and its deadline is distant. Its methods need no lock.
//
// The fewer instructions a hit takes, the sooner the processor can start on the next one's cache misses. So each kind
// of key has one function, into which the compiler inlines every step.
type Hits struct {
	Keys   erased.Hasher
	Tables []*Table // a power of two, chosen by the low bits of the hash
	Clock  *clock.Clock
	Count  counter.Set // of which kind 0 counts the hits
	Final  bool        // no feature needs to hear of a hit
}

// A Lookup is what Hits has found out about a key.
type Lookup struct {
	Hash     uint64
	Deadline int64
	Cell     *Cell
	Progress Progress
}

// A Progress is how far Hits has come.
type Progress uint8

// The progresses.
const (
	Untried Progress = iota // not even the hash is known
	Hashed                  // the caller must Get
	Absent                  // as Get would say
	Copied                  // as by Get, but the deadline may have passed or the hit may be news
	Counted                 // the value is live, its stamp is the table's Tick, and the hit is counted
)

// Find is Word or Text, for a caller who does not know the size of a key.
func (h *Hits) Find(key, value erased.Ptr) Lookup {
	if h.Keys.IsWord() {
		return h.Word(key, value)
	}
	return h.Text(key, value)
}

// Word is for any key of a word or less.
func (h *Hits) Word(key, value erased.Ptr) Lookup {
	if !h.Keys.IsWord() {
		return Lookup{}
	}
	hash := h.Keys.HashWord(key)
	t := h.Tables[hash&uint64(len(h.Tables)-1)]
	seg := t.segmentOf(hash)
	b := &seg.buckets[seg.home(hash)]
	sequence := b.sequence.Load() &^ 1
	found := b.match(fingerprint(hash))
	if found == 0 {
		return Lookup{Hash: hash, Progress: b.progressOfMiss(hash)}
	}
	cell := &b.cells[found.first()]
	word := cell.Load()
	row := seg.rows.At(word.place())
	if !seg.rows.HasWord(row, key) {
		return Lookup{Hash: hash, Progress: Hashed}
	}

	seg.rows.LoadWord(row, value, 0)
	seg.rows.LoadWord(row, value, 1)
	seg.rows.LoadFrom(row, value, 2)
	deadline := row.Deadline()
	if b.sequence.Load() != sequence {
		return Lookup{Hash: hash, Progress: Hashed}
	}
	if !h.Final || word.Stamp() != t.Tick.Load() || deadline != clock.Never && !h.Clock.BeforeHorizon(deadline) {
		return Lookup{hash, deadline, cell, Copied}
	}
	h.Count.Add(0)
	return Lookup{hash, deadline, cell, Counted}
}

// Text is for any other key. It reads a string once, for both its hash and its comparison.
func (h *Hits) Text(key, value erased.Ptr) Lookup {
	if !h.Keys.IsString() || erased.Len(key) > 2*erased.PairBytes {
		return Lookup{}
	}
	var outer, inner erased.Pair
	n := erased.Len(key)
	if n > erased.PairBytes/2 {
		outer = erased.PairAt(key, 0)
	} else {
		outer = erased.ShortPair(key)
	}
	hash := h.Keys.Mix(h.Keys.Seed(), outer)
	if n > erased.PairBytes {
		inner = erased.PairAt(key, 1)
		hash = h.Keys.Mix(hash, inner)
	}
	hash = h.Keys.Finish(hash, n)

	t := h.Tables[hash&uint64(len(h.Tables)-1)]
	seg := t.segmentOf(hash)
	b := &seg.buckets[seg.home(hash)]
	sequence := b.sequence.Load() &^ 1
	found := b.match(fingerprint(hash))
	if found == 0 {
		return Lookup{Hash: hash, Progress: b.progressOfMiss(hash)}
	}
	cell := &b.cells[found.first()]
	word := cell.Load()
	row := seg.rows.At(word.place())
	text := seg.rows.Text(row)
	if !text.HasLen(n) || !text.HasFirst(outer) || n > erased.PairBytes/2 && !text.HasLast(outer) || n > erased.PairBytes && !text.HasPair(1, inner) {
		return Lookup{Hash: hash, Progress: Hashed}
	}

	seg.rows.LoadWord(row, value, 0)
	seg.rows.LoadWord(row, value, 1)
	seg.rows.LoadFrom(row, value, 2)
	deadline := row.Deadline()
	if b.sequence.Load() != sequence {
		return Lookup{Hash: hash, Progress: Hashed}
	}
	if !h.Final || word.Stamp() != t.Tick.Load() || deadline != clock.Never && !h.Clock.BeforeHorizon(deadline) {
		return Lookup{hash, deadline, cell, Copied}
	}
	h.Count.Add(0)
	return Lookup{hash, deadline, cell, Counted}
}

// progressOfMiss is for a hash whose home this is, and that has no slot here.
func (b *bucket) progressOfMiss(hash uint64) Progress {
	if b.passed(fingerprint(hash)) {
		return Hashed
	}
	return Absent
}
