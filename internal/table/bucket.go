package table

import (
	"math/bits"
	"sync/atomic"
)

const (
	slots       = 8 // in a bucket
	bucketBytes = 64

	lowBits  = 0x0101010101010101 // of each byte
	highBits = 0x8080808080808080
)

// A bucket is one cache line. The owner's lock guards every write but Cell.Revise. Its fields are written
// with atomic stores once readers can reach it, and with plain ones, which are far cheaper, before that.
type bucket struct {
	fingerprints uint64 // a fingerprint for each slot; 0 where it is free
	sequence     atomic.Uint32
	overflow     uint32 // eight 4-bit counts, chosen by the fingerprint; one that reaches 15 stays there
	cells        [slots]Cell
	details      [slots]detail // read only under the lock
}

// fingerprint is at least 2, so that match never takes a free slot for it.
func fingerprint(hash uint64) uint8 { return max(2, uint8(hash>>shardBits)) }

// A slotSet has the high bit of a byte set for each slot in it.
type slotSet uint64

func (s slotSet) first() uint   { return uint(bits.TrailingZeros64(uint64(s))) / 8 % slots }
func (s slotSet) rest() slotSet { return s & (s - 1) }

// match returns the slots that have the hash's fingerprint, and rarely one that differs in its lowest bit.
func (b *bucket) match(hash uint64) slotSet {
	x := atomic.LoadUint64(&b.fingerprints) ^ spreadFingerprints[uint8(hash>>shardBits)]
	return slotSet((x - lowBits) &^ x & highBits)
}

// spreadFingerprints has in each byte the fingerprint of a hash with those bits.
var spreadFingerprints = func() (spread [256]uint64) {
	for i := range spread {
		spread[i] = lowBits * uint64(fingerprint(uint64(i)<<shardBits))
	}
	return spread
}()

// taken returns the slots that lead to an entry.
func (b *bucket) taken() slotSet {
	x := atomic.LoadUint64(&b.fingerprints)
	return slotSet((x&^highBits + (highBits - lowBits) | x) & highBits)
}

// free returns the other slots. No fingerprint is 1, so a borrow from a free slot never marks the next.
func (b *bucket) free() slotSet {
	return slotSet((b.fingerprints - lowBits) &^ b.fingerprints & highBits)
}

func (b *bucket) fingerprint(j uint) uint8 {
	return uint8(atomic.LoadUint64(&b.fingerprints) >> (8 * j))
}

func (b *bucket) clearFingerprint(j uint) {
	atomic.StoreUint64(&b.fingerprints, b.fingerprints&^(0xff<<(8*j)))
}

// overflowShift returns the shift of the overflow count for the fingerprint.
func overflowShift(fp uint8) uint8 { return fp % 8 * 4 }

// passed reports whether an entry with the fingerprint may lie beyond the bucket.
func (b *bucket) passed(fp uint8) bool {
	return atomic.LoadUint32(&b.overflow)>>overflowShift(fp)&15 != 0
}

// countedPassing returns the overflow counts with +1 or -1 added to that of the fingerprint.
func (b *bucket) countedPassing(fp uint8, by int32) uint32 {
	if b.overflow>>overflowShift(fp)&15 == 15 {
		return b.overflow
	}
	return b.overflow + uint32(by<<overflowShift(fp))
}

// A detail is what a slot says of its entry to the writer alone. It holds, from the top, 4 more bits of
// the hash, 3 bits of distance from home, and the owner's Label. So an entry can be ranked and removed
// without reading it.
type detail uint16

const (
	labelBits   = 9
	maxDistance = 7 // stands for any greater one too
)

// A Label is nine bits that the owner keeps in an entry's slot.
type Label uint16

func newDetail(hash uint64, distance uint, label Label) detail {
	return detail(moreHash(hash))<<12 | detail(min(distance, maxDistance))<<labelBits | detail(label)
}

func moreHash(hash uint64) uint8 { return uint8(hash>>(shardBits+8)) % 16 }

func (d detail) moreHash() uint8 { return uint8(d >> 12) }
func (d detail) distance() uint  { return uint(d>>labelBits) & maxDistance }
func (d detail) label() Label    { return Label(d % (1 << labelBits)) }
