package table

import "sync/atomic"

// A Word lies beside each item. It holds, from the top, 12 bits of the item's hash, 6 bits of state
// and a 14-bit stamp. The table gives the state and stamp no meaning, except that an item in state
// 0 is never sampled.
type Word uint32

const (
	stampBits = 14
	stateBits = 6
	tagShift  = stampBits + stateBits

	// StampMask keeps the bits of a stamp. Stamps wrap.
	StampMask = 1<<stampBits - 1
	// States is the number of states.
	States = 1 << stateBits
)

// Tag returns the word of a hash, with state and stamp 0.
func Tag(hash uint64) Word { return Word(hash>>stripeBits) << tagShift }

// SameTag reports whether two words may stand for the same key.
func (w Word) SameTag(other Word) bool { return (w^other)>>tagShift == 0 }

// State returns the word's state.
func (w Word) State() uint32 { return uint32(w) >> stampBits % States }

// Stamp returns the word's stamp.
func (w Word) Stamp() uint32 { return uint32(w) & StampMask }

// Age returns the ticks from the word's stamp to now.
func (w Word) Age(now uint32) uint32 { return (now - uint32(w)) & StampMask }

// With returns the word with another state and stamp.
func (w Word) With(state, stamp uint32) Word {
	return w>>tagShift<<tagShift | Word(state<<stampBits|stamp&StampMask)
}

// A Cell is where a word lives.
type Cell struct{ word atomic.Uint32 }

// Load returns the word.
func (c *Cell) Load() Word { return Word(c.word.Load()) }

// Revise replaces the word if it is still old. It needs no lock. Neither word may be in state 0:
// only the table moves an item in and out of that.
func (c *Cell) Revise(old, revised Word) bool {
	return c.word.CompareAndSwap(uint32(old), uint32(revised))
}

// Ghosts is a set of words that the table's owner keeps about items that have left. A table that is
// configured for them has one set per bucket, or about two words per item, and forgets a segment's
// sets when it resizes that segment.
type Ghosts [8]Word
