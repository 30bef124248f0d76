// Package workload defines the traffic that the benchmarks and the comparison send to a cache.
package workload

import (
	"time"

	"github.com/defter/defter/bench/internal/contender"
)

// A Workload is a stream of requests for keys of Zipf(1.01) popularity. A request is an overwrite,
// or a Get that is followed by a Set if it misses.
type Workload struct {
	Name       string
	Keys       int
	Capacity   int
	Overwrites int // of every four requests
	TTL        time.Duration
	MaxBytes   int64 // if set, it is the cap, values are slices that vary in size, and Capacity is about how many fit
	Integers   bool  // keys and values are uint64s, and not strings
}

const k, m = 1 << 10, 1 << 20

// The workloads.
var (
	Read       = Workload{Name: "read", Keys: 32 * k, Capacity: 64 * k}
	ReadInt    = Workload{Name: "read-int", Keys: 32 * k, Capacity: 64 * k, Integers: true}
	ReadTTL    = Workload{Name: "read-ttl", Keys: 32 * k, Capacity: 64 * k, TTL: time.Hour}
	Read10s    = Workload{Name: "read-10s", Keys: 32 * k, Capacity: 64 * k, TTL: 10 * time.Second}
	MixedTTL   = Workload{Name: "mixed-ttl", Keys: 32 * k, Capacity: 64 * k, TTL: time.Hour, Overwrites: 1}
	WriteTTL   = Workload{Name: "write-ttl", Keys: 32 * k, Capacity: 64 * k, TTL: time.Hour, Overwrites: 4}
	ChurnTTL   = Workload{Name: "churn-ttl", Keys: m, Capacity: 32 * k, TTL: time.Hour}
	ChurnInt   = Workload{Name: "churn-int", Keys: m, Capacity: 32 * k, Integers: true}
	LargeTTL   = Workload{Name: "large-ttl", Keys: m, Capacity: 2 * m, TTL: time.Hour}
	ChurnBytes = Workload{Name: "churn-bytes", Keys: m, Capacity: 32 * k, TTL: time.Hour, MaxBytes: 32 * m}

	All = []Workload{Read, ReadInt, ReadTTL, Read10s, MixedTTL, WriteTTL, ChurnTTL, ChurnInt, LargeTTL, ChurnBytes}
)

// Evicts reports whether there are more keys than fit.
func (w Workload) Evicts() bool { return w.Keys > w.Capacity }

// Writes reports whether a cache that has been filled gets Sets.
func (w Workload) Writes() bool { return w.Overwrites > 0 || w.Evicts() }

// Contenders lists the libraries that can run the workload, in the configurations that suit it.
func (w Workload) Contenders() []contender.Contender {
	var all []contender.Contender
	for _, who := range contender.Caches {
		switch {
		case w.MaxBytes > 0 && !who.Weighs():
		case who == contender.Otter && w.TTL > 0:
			all = append(all, contender.OtterCoarse)
		case who == contender.Theine && w.Evicts():
			all = append(all, contender.TheinePool) // it reuses evicted entries
		case who == contender.Kioshun && w.Writes():
			all = append(all, who, contender.KioshunAsync)
		default:
			all = append(all, who)
		}
	}
	if w.TTL == 0 && !w.Evicts() {
		all = append(all, contender.Xsync)
	}
	return all
}

// KeyBytes is the length of a Key.
const KeyBytes = 25

// Key returns a fresh copy of the key with the number n.
func Key(n int) string {
	var key [KeyBytes]byte
	return string(PutKey(key[:], n))
}

// PutKey writes the key with the number n over KeyBytes bytes, and returns them.
func PutKey(key []byte, n int) []byte {
	copy(key, "catalog:item:000000000000")
	for i := KeyBytes - 1; n > 0; i, n = i-1, n/10 {
		key[i] += byte(n % 10)
	}
	return key
}

// The lengths of the values under MaxBytes.
const (
	ShortestValue = 40
	LongestValue  = 2000
)

func valueLength(keyEnd uint64, longest int) int {
	return ShortestValue + int(uint32(keyEnd*0x9e3779b97f4a7c15>>32)%uint32(longest-ShortestValue+1))
}
