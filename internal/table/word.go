package table

import "sync/atomic"

// A Word is what an eviction policy knows of an entry: 6 bits of state and a 14-bit stamp. The table
// gives them no meaning, except that only an entry whose state is not 0 is a candidate for eviction.
//
// The top 12 bits are the table's. In a slot they are the entry's place, and in a ghost they are bits
// of its hash.
type Word uint32

const (
	stampBits = 14
	stateBits = 6
	topShift  = stampBits + stateBits
	placeBits = 32 - topShift

	// StampMask keeps the bits of a stamp. Stamps wrap.
	StampMask = 1<<stampBits - 1
	// States is the number of states.
	States = 1 << stateBits
)

// Unranked is the word of a candidate whose policy has no use for words.
const Unranked Word = 1 << stampBits

func (w Word) place() uint32 { return uint32(w >> topShift) }

// State returns the word's state.
func (w Word) State() uint32 { return uint32(w) >> stampBits % States }

// Stamp returns the word's stamp.
func (w Word) Stamp() uint32 { return uint32(w) & StampMask }

// Age returns the ticks from the word's stamp to now.
func (w Word) Age(now uint32) uint32 { return (now - uint32(w)) & StampMask }

// With returns the word with another state and stamp.
func (w Word) With(state, stamp uint32) Word {
	return w>>topShift<<topShift | Word(state<<stampBits|stamp&StampMask)
}

// under returns the state and stamp of w, under other top bits.
func (w Word) under(top uint32) Word { return Word(top)<<topShift | w%(1<<topShift) }

// candidate returns 1 if the word's entry is a candidate, and otherwise 0.
func candidate(w Word) int { return int(w.State()+States-1) >> stateBits }

// A Cell is where a slot's word lives.
type Cell struct{ word uint32 }

// Load returns the word.
func (c *Cell) Load() Word { return Word(atomic.LoadUint32(&c.word)) }

// Revise replaces the word if it is still old. It needs no lock. Neither word may be in state 0:
// only Slot.SetWord moves an entry in and out of that.
func (c *Cell) Revise(old, revised Word) bool {
	return atomic.CompareAndSwapUint32(&c.word, uint32(old), uint32(revised))
}
