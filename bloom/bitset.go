package bloom

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
)

const maxBits = 8 * (4 << 30)

// A bitset is a Bloom filter of fixed size, over hashes.
type bitset struct {
	words  []atomic.Uint64
	probes int // bits set for each key
}

func newBitset(count int, rate float64) (*bitset, error) {
	n := float64(count)
	switch {
	case count < 1:
		return nil, fmt.Errorf("bloom: count is %d, and must be at least 1", count)
	case !(rate > 0 && rate < 1): // written so as to catch NaN
		return nil, fmt.Errorf("bloom: rate is %g, and must be above 0 and below 1 (0.01 means 1%%)", rate)
	}

	probes := max(1, math.Round(-math.Log2(rate)))
	size := -probes * n / math.Log1p(-math.Pow(rate, 1/probes))
	// That size meets the rate on average, but a small filter's keys may by chance set many more
	// bits than the average. This margin covers five standard deviations of such luck.
	size += 4 * math.Sqrt(size)

	switch {
	case size > maxBits:
		return nil, fmt.Errorf("bloom: a count of %d at rate %g needs more than the limit of 4 GiB", count, rate)
	case rate < n/(1<<60): // whole hashes would collide too often, however many bits there were
		return nil, fmt.Errorf("bloom: rate %g is too low for a 64-bit hash at a count of %d", rate, count)
	}
	return &bitset{make([]atomic.Uint64, int(size/64)+1), int(probes)}, nil
}

func (b *bitset) add(hash uint64) {
	probe := rand.NewPCG(hash, hash)
	for range b.probes {
		word, mask := b.locate(probe.Uint64())
		word.Or(mask)
	}
}

func (b *bitset) has(hash uint64) bool {
	probe := rand.NewPCG(hash, hash)
	for range b.probes {
		if word, mask := b.locate(probe.Uint64()); word.Load()&mask == 0 {
			return false
		}
	}
	return true
}

// locate maps a random number to a bit. The numbers come from a generator seeded with the key's
// hash, because the usual h1 + i*h2 has too few distinct sequences for small filters at low rates.
func (b *bitset) locate(r uint64) (word *atomic.Uint64, mask uint64) {
	i, _ := bits.Mul64(r, uint64(len(b.words)))
	return &b.words[i], 1 << (r % 64)
}

// hash uses reflection because a type switch would miss named types, such as "type ID int64".
func hash[K Key](key K) uint64 {
	var buf [8]byte
	switch v := reflect.ValueOf(key); {
	case v.CanInt():
		binary.LittleEndian.PutUint64(buf[:], uint64(v.Int()))
	case v.CanUint():
		binary.LittleEndian.PutUint64(buf[:], v.Uint())
	default:
		return xxhash.Sum64String(v.String())
	}
	return xxhash.Sum64(buf[:])
}
