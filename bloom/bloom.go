// Package bloom keeps keys that cannot exist away from a cache's loader.
//
// A [Filter] holds the keys that do exist, in about ten bits each at a false-positive rate of 1%.
// Give its MayContain method to defter.Config.Guard.
//
// A filter admits every key until it has been filled. From then on it refuses what it has not been told
// of, so tell it of every new key, also those that other processes create.
package bloom

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

// Key is any string or integer type.
type Key interface {
	~string |
		~int | ~int8 | ~int16 | ~int32 | ~int64 |
		~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

// Filter is a Bloom filter: a set that may claim a key it lacks, and never denies one it has.
// It is safe for concurrent use. Make one with [New].
type Filter[K Key] struct {
	rate  float64
	phase atomic.Int32

	mu    sync.Mutex // held to replace state, never to read it
	state atomic.Pointer[state]
}

// The phases of a filter. Only a filled one refuses keys.
const (
	blank         int32 = iota // an Add or a Rebuild fills it
	awaitsRebuild              // Rebuild came first, so the keys given to Add are not all there are
	filled
)

// A state says which bit sets are in use. It is replaced whole, and never changed.
type state struct {
	live     *bitset   // answers queries
	building []*bitset // one for each Rebuild under way, oldest first
}

// New returns an empty filter that, holding up to count keys, lets through the given share of all
// other keys: a rate of 0.01 means 1%. Beyond count keys the rate rises, so leave room to grow.
//
// Fill it with Rebuild, or else with Add before it is used. Until then it admits every key. If Rebuild
// is called before any Add, that lasts until a Rebuild succeeds.
//
// The count must be positive, the rate above 0 and below 1, and the filter within 4 GiB.
func New[K Key](count int, rate float64) (*Filter[K], error) {
	live, err := newBitset(count, rate)
	if err != nil {
		return nil, err
	}
	f := &Filter[K]{rate: rate}
	f.state.Store(&state{live: live})
	return f, nil
}

// MayContain reports false only for a key that the filter was not given.
// It takes no lock and does not allocate.
func (f *Filter[K]) MayContain(key K) bool {
	return f.phase.Load() != filled || f.state.Load().live.has(hash(key))
}

// Add admits key. It takes no lock.
//
// Call it after the commit that creates the key. If it is called only before, a Rebuild can begin
// between the two, too late for the Add and too early for the commit. Where readers can
// learn of the key the instant it is committed, call it both before and after.
func (f *Filter[K]) Add(key K) {
	h := hash(key)
	// Go round again if a Rebuild began meanwhile, so that it gets the key too.
	for done := (*state)(nil); done != f.state.Load(); {
		done = f.state.Load()
		done.live.add(h)
		for _, next := range done.building {
			next.add(h)
		}
	}
	if f.phase.Load() == blank { // spares later calls a write to the line that readers share
		f.phase.CompareAndSwap(blank, filled)
	}
}

// Rebuild forgets deleted keys, and resizes the filter for count keys at the rate given to New.
//
// scan must pass every existing key to add, from any number of goroutines, and must begin its
// query after it is called: a list fetched earlier lacks the keys created since. Meanwhile the old
// contents answer, and keys given to Add go into both old and new.
//
// If scan fails or panics, the old contents stay. Of rebuilds that overlap and succeed, the one
// that began last prevails.
func (f *Filter[K]) Rebuild(count int, scan func(add func(key K)) error) error {
	f.phase.CompareAndSwap(blank, awaitsRebuild)
	if scan == nil {
		return errors.New("bloom: scan is nil")
	}
	next, err := newBitset(count, f.rate)
	if err != nil {
		return err
	}
	f.begin(next)
	complete := false
	defer func() { f.end(next, complete) }()

	err = scan(func(key K) { next.add(hash(key)) })
	complete = err == nil
	return err
}

func (f *Filter[K]) begin(next *bitset) {
	f.mu.Lock()
	defer f.mu.Unlock()
	old := f.state.Load()
	f.state.Store(&state{old.live, append(slices.Clone(old.building), next)})
}

func (f *Filter[K]) end(next *bitset, complete bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	old := f.state.Load()
	switch i := slices.Index(old.building, next); {
	case i < 0: // a later rebuild is already live
	case complete: // earlier rebuilds saw older data, and must not replace this one
		f.state.Store(&state{next, slices.Clone(old.building[i+1:])})
		f.phase.Store(filled)
	default:
		f.state.Store(&state{old.live, slices.Concat(old.building[:i], old.building[i+1:])})
	}
}
