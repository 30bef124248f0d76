// Package contender puts defter and its peers behind one set of functions, each in the best
// configuration that a careful user would give it.
package contender

import (
	"fmt"
	"time"

	"github.com/defter/defter"
)

// A Class says what a contender is compared as.
type Class int

// The classes.
const (
	Ours     Class = iota
	Rival          // has an admission policy
	PlainLRU       // has none
	Limit          // neither evicts nor expires
)

// A Contender is a library in one configuration.
type Contender struct {
	Name    string
	Library string // a library is credited with the best result of its contenders
	Class   Class
}

// The contenders. Those named after their library are its usual configuration.
var (
	Defter       = Contender{"defter", "defter", Ours}
	Otter        = Contender{"otter", "otter", Rival}
	OtterCoarse  = Contender{"otter-coarse", "otter", Rival}
	Theine       = Contender{"theine", "theine", Rival}
	TheinePool   = Contender{"theine-pool", "theine", Rival}
	Ristretto    = Contender{"ristretto", "ristretto", Rival}
	Fido         = Contender{"fido", "fido", Rival}
	Kioshun      = Contender{"kioshun", "kioshun", Rival}
	KioshunAsync = Contender{"kioshun-async", "kioshun", Rival}
	Phuslu       = Contender{"phuslu", "phuslu", PlainLRU}
	FreeLRU      = Contender{"freelru", "freelru", PlainLRU}
	GolangLRU    = Contender{"golang-lru", "golang-lru", PlainLRU}
	Xsync        = Contender{"xsync", "xsync", Limit}
)

// Other configurations of defter. Each is a library of its own, so that defter is never credited with it.
var (
	DefterNoStats = Contender{"defter-nostats", "defter-nostats", Ours} // has DisableStats
	DefterExact   = Contender{"defter-exact", "defter-exact", Ours}     // has ExactClock
	DefterIdle    = Contender{"defter-idle", "defter-idle", Ours}       // has features that the measured entries do not use
	DefterTagged  = Contender{"defter-tagged", "defter-tagged", Ours}   // gives every entry a tag and a sliding TTL
	DefterLRU     = Contender{"defter-lru", "defter-lru", Ours}         // has Policy: LRU
	CompatLRU     = Contender{"compat-lru", "compat-lru", Ours}         // is package compat/lru, which has no TTL
)

// Caches lists the usual configuration of every library that evicts.
var Caches = []Contender{Defter, Otter, Theine, Ristretto, Fido, Kioshun, Phuslu, FreeLRU, GolangLRU}

// Weighs reports whether the contender obeys Config.MaxBytes.
func (c Contender) Weighs() bool { return c.Class == Ours || c.Class == Rival && c != Fido }

// Key is a type that every contender can hash.
type Key interface{ string | uint64 }

// Config is what a measurement asks of a cache.
type Config struct {
	Capacity int           // in entries; with MaxBytes, how many are expected to fit
	TTL      time.Duration // 0: none
	// MaxBytes caps a contender that Weighs. The rivals are told that an entry weighs the
	// length of its key and value; defter measures for itself.
	MaxBytes int64
	Grow     bool // do not allocate for Capacity in advance
	InStep   bool // apply each write to the policy before the next, which gives the best hit ratio

	Policy defter.Policy // defter's; the others have no choice
}

// A Cache is a contender at work. Get and Set cost every contender one indirect call.
type Cache[K Key, V any] struct {
	Get    func(K) (V, bool)
	Set    func(K, V)
	Delete func(K) // nil in those that no log is replayed through
	Settle func()  // waits for queued writes
	Close  func()
}

// These start a cache. They are variables so that the libraries' generic code is compiled here, once,
// and not again in every package that calls them.
var (
	NewStrings = newCache[string, string]
	NewNumbers = newCache[uint64, uint64]
	NewSlices  = newCache[string, []byte]
)

func newCache[K Key, V any](c Contender, cfg Config) (Cache[K, V], error) {
	switch c {
	case Defter, DefterNoStats, DefterExact, DefterIdle, DefterTagged, DefterLRU:
		return newDefter[K, V](cfg, c)
	case CompatLRU:
		return newCompatLRU[K, V](cfg)
	case Otter, OtterCoarse:
		return newOtter[K, V](cfg, c == OtterCoarse)
	case Theine, TheinePool:
		return newTheine[K, V](cfg, c == TheinePool)
	case Ristretto:
		return newRistretto[K, V](cfg)
	case Fido:
		return newFido[K, V](cfg), nil
	case Kioshun, KioshunAsync:
		return newKioshun[K, V](cfg, c == KioshunAsync)
	case Phuslu:
		return newPhuslu[K, V](cfg), nil
	case FreeLRU:
		return newFreeLRU[K, V](cfg)
	case GolangLRU:
		return newGolangLRU[K, V](cfg)
	case Xsync:
		return newXsync[K, V](cfg), nil
	}
	return Cache[K, V]{}, fmt.Errorf("unknown contender %q", c.Name)
}

// Fill sets the pairs numbered from 0 to n-1, slowly enough that no cache drops a write for want of
// room in its queue.
func (c Cache[K, V]) Fill(n int, pair func(i int) (K, V)) {
	for i := range n {
		c.Set(pair(i))
		if i%SettleEvery == 0 {
			c.Settle()
		}
	}
	c.Settle()
}

// SettleEvery is a number of writes that fits well within ristretto's queue of 32,768.
const SettleEvery = 4096

func nothing() {}
