package erased

import (
	"math/bits"
	"math/rand/v2"
)

// A Hasher hashes integers and texts, in steps that are short enough to be inlined. The step is that of wyhash, by
// Wang Yi: the two halves of a product, folded together. The zero Hasher is for no kind of key.
type Hasher struct {
	kind     kind
	wordMask uintptr // the bits of a word that the key takes
	seeds    [3]uint64

	// HashMask is all ones, except in tests that want a bad hash.
	HashMask uint64
}

func newHasher(kind kind, wordMask uintptr) Hasher {
	return Hasher{kind, wordMask, [...]uint64{rand.Uint64(), rand.Uint64() | 1, rand.Uint64() | 1}, ^uint64(0)}
}

// IsWord reports whether the keys are integers or pointers that fit in a word.
func (h *Hasher) IsWord() bool { return h.kind == wordKind }

// IsString reports whether the keys are strings, under whatever name.
func (h *Hasher) IsString() bool { return h.kind == stringKind }

// HashWord needs IsWord.
func (h *Hasher) HashWord(p Ptr) uint64 {
	high, low := bits.Mul64(uint64(*(*uintptr)(p.p)&h.wordMask)^h.seeds[0], h.seeds[1])
	high, low = bits.Mul64(high^low, h.seeds[2])
	return (high ^ low) & h.HashMask
}

// The hash of a text is Seed, then Mix for each Pair, and then Finish.

// Seed is the hash of nothing.
func (h *Hasher) Seed() uint64 { return h.seeds[1] }

// Mix adds a pair to a hash.
func (h *Hasher) Mix(hash uint64, p Pair) uint64 {
	high, low := bits.Mul64(p.first^h.seeds[0], p.last^hash)
	return high ^ low
}

// Finish adds the length. Beside a word it could cancel a difference in the text.
func (h *Hasher) Finish(hash uint64, length int) uint64 {
	high, low := bits.Mul64(hash, h.seeds[2]^uint64(length))
	return (high ^ low) & h.HashMask
}
