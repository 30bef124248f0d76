package table

import (
	"sync/atomic"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/counter"
	"github.com/defter/defter/internal/erased"
)

// Hits is the short way to the usual hit in a cache's tables, which is no news to the policy and far from its
// deadline. Its methods need no lock.
//
// The fewer instructions a hit takes, the sooner the processor can start on the next one's cache misses. So integers
// and short strings each have one function that tries the first slot to match, with every step inlined. A call for
// the part that they share would add a fifth.
type Hits struct {
	Hasher erased.Hasher // that of Keys; or none, where values are boxed
	Tables []*Table      // a power of two, chosen by the low bits of the hash
	Clock  *clock.Clock
	Count  counter.Set  // of which kind 0 counts the hits
	Keys   *erased.Keys // nil, with no Hasher, to try nothing

	leaves uint32 // 0, or a bit that no stamp has; accessed atomically
}

// LeaveCounting makes h go no further than Copied, for an owner who must hear of each hit. It may be called at any time.
func (h *Hits) LeaveCounting() {
	if atomic.LoadUint32(&h.leaves) == 0 {
		atomic.StoreUint32(&h.leaves, 1<<31)
	}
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
	Untried Progress = iota // nothing is known
	Absent                  // as Get would say, and the variable is untouched
	Copied                  // as by Get, but the deadline may have passed or the hit may be news
	Counted                 // the value is live and the hit is counted; the hash and the cell are not set
)

// Find is Word or Text, for a caller who does not know the size of a key.
func (h *Hits) Find(key, value erased.Ptr) Lookup {
	if h.Hasher.IsWord() {
		return h.Word(key, value)
	}
	return h.Text(key, value)
}

// other is for a key that has no function of its own.
func (h *Hits) other(key, value erased.Ptr) Lookup {
	if h.Keys == nil {
		return Lookup{}
	}
	return h.search(h.Keys.Hash(key), key, value)
}

// search is for a key in any slot.
func (h *Hits) search(hash uint64, key, value erased.Ptr) Lookup {
	t := h.Tables[hash&uint64(len(h.Tables)-1)]
	switch deadline, cell := t.Get(erased.Key{Ptr: key, Hash: hash}, value); {
	case cell == nil && deadline == Busy:
		return Lookup{}
	case cell == nil:
		return Lookup{Hash: hash, Progress: Absent}
	case cell.Load().Stamp() != t.Tick.Load()|atomic.LoadUint32(&h.leaves) || !h.Clock.Distant(deadline):
		return Lookup{hash, deadline, cell, Copied}
	default:
		h.Count.Add(0)
		return Lookup{Deadline: deadline, Progress: Counted}
	}
}

// Word is for any key of a word or less.
//
//go:nosplit
func (h *Hits) Word(key, value erased.Ptr) Lookup {
	if !h.Hasher.IsWord() {
		return h.other(key, value)
	}
	hash := h.Hasher.HashWord(key)

	seg := h.Tables[hash&uint64(len(h.Tables)-1)].segmentOf(hash)
	i := seg.home(hash)
next:
	if i >= uint(len(seg.buckets)) {
		return h.search(hash, key, value)
	}
	b := &seg.buckets[i]
	sequence := b.sequence.Load()
	found := b.match(hash)
	if found == 0 {
		if !b.passed(fingerprint(hash)) {
			return Lookup{Hash: hash, Progress: Absent}
		}
		i++
		goto next
	}
	word := b.cells[found.first()].Load()
	row := seg.rows.At(word.place())
	if !seg.rows.HasWord(row, key) {
		return h.search(hash, key, value)
	}

	switch layout := seg.rows.ValueLayout(); { //nolint:staticcheck // a tagged switch would not try the likeliest first
	case layout == erased.OneWord:
		row.LoadWord(value, 0)
	case layout == erased.PointerAndWord:
		row.LoadPointer(value, 0)
		row.LoadWord(value, 1)
	case layout == erased.OnePointer:
		row.LoadPointer(value, 0)
	default:
		seg.rows.LoadInline(row, value)
	}
	deadline := row.Deadline()
	if b.sequence.Load() != sequence&^1 {
		return Lookup{}
	}
	if word.Stamp() != atomic.LoadUint32(&h.leaves)|seg.tick.Load() {
		return Lookup{hash, deadline, &b.cells[found.first()], Copied}
	}
	if deadline != clock.Never {
		horizon, readAt := h.Clock.Horizon()
		if deadline <= horizon {
			return Lookup{hash, deadline, &b.cells[found.first()], Copied}
		}
		if !h.Clock.IsRecent(readAt) {
			return Lookup{}
		}
	}
	h.Count.Add(0)
	return Lookup{Deadline: deadline, Progress: Counted}
}

// Text is for any larger key.
//
//go:nosplit
func (h *Hits) Text(key, value erased.Ptr) Lookup {
	if !h.Hasher.IsString() || erased.Len(key) > 2*erased.PairBytes {
		return h.other(key, value)
	}
	var hash uint64
	switch n := erased.Len(key); {
	case n > erased.PairBytes:
		hash = h.Hasher.Finish(h.Hasher.Mix(h.Hasher.Mix(h.Hasher.Seed(), erased.PairAt(key, 0)), erased.PairAt(key, 1)), n)
	case n > erased.PairBytes/2:
		hash = h.Hasher.Finish(h.Hasher.Mix(h.Hasher.Seed(), erased.PairAt(key, 0)), n)
	default:
		hash = h.Hasher.Finish(h.Hasher.Mix(h.Hasher.Seed(), erased.ShortPair(key)), n)
	}

	seg := h.Tables[hash&uint64(len(h.Tables)-1)].segmentOf(hash)
	i := seg.home(hash)
next:
	if i >= uint(len(seg.buckets)) {
		return h.search(hash, key, value)
	}
	b := &seg.buckets[i]
	sequence := b.sequence.Load()
	found := b.match(hash)
	if found == 0 {
		if !b.passed(fingerprint(hash)) {
			return Lookup{Hash: hash, Progress: Absent}
		}
		i++
		goto next
	}
	word := b.cells[found.first()].Load()
	row := seg.rows.At(word.place())
	switch text, n := seg.rows.Text(row), erased.Len(key); {
	case !text.HasLen(n):
		return h.search(hash, key, value)
	case n <= erased.PairBytes/2:
		if !text.HasShort(erased.ShortPair(key)) {
			return h.search(hash, key, value)
		}
	case !text.HasPair(0, erased.PairAt(key, 0)) || n > erased.PairBytes && !text.HasPair(1, erased.PairAt(key, 1)):
		return h.search(hash, key, value)
	}

	switch layout := seg.rows.ValueLayout(); { //nolint:staticcheck // a tagged switch would not try the likeliest first
	case layout == erased.PointerAndWord:
		row.LoadPointer(value, 0)
		row.LoadWord(value, 1)
	case layout == erased.OnePointer:
		row.LoadPointer(value, 0)
	case layout == erased.OneWord:
		row.LoadWord(value, 0)
	default:
		seg.rows.LoadInline(row, value)
	}
	deadline := row.Deadline()
	if b.sequence.Load() != sequence&^1 {
		return Lookup{}
	}
	if word.Stamp() != atomic.LoadUint32(&h.leaves)|seg.tick.Load() {
		return Lookup{hash, deadline, &b.cells[found.first()], Copied}
	}
	if deadline != clock.Never {
		horizon, readAt := h.Clock.Horizon()
		if deadline <= horizon {
			return Lookup{hash, deadline, &b.cells[found.first()], Copied}
		}
		if !h.Clock.IsRecent(readAt) {
			return Lookup{}
		}
	}
	h.Count.Add(0)
	return Lookup{Deadline: deadline, Progress: Counted}
}
