// Package forecast estimates the hit ratio that a cache's traffic would have under other caps.
//
// It follows a sample of the keys, chosen by their hashes, through miniatures: real caches that hold no
// values, and whose caps are scaled down by the sample's rate (Waldspurger and others, USENIX ATC 2017).
// There is one for each of Scales. The rate keeps their size the same whatever the cache's.
//
// A miniature's traffic is not quite the cache's, since a program stores a key when it misses. So a
// store that follows a miss goes only to the miniatures that lack the key, and a miniature that misses
// where the cache hit stores the key by itself.
package forecast

import (
	"slices"
	"sync/atomic"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/counter"
	"github.com/defter/defter/internal/spin"
)

// Scales are the caps that are forecast, as multiples of the present one. Each is twice the last.
var Scales = [points]float64{0.25, 0.5, 1, 2, 4}

const (
	points  = 5
	present = 2 // the index of scale 1
)

// A Record is what a miniature keeps of an entry: enough to store it again.
type Record struct {
	Bytes           float32
	Life, Cost      float32 // in nanoseconds; a life of 0 has no end
	Sliding, Pinned bool
}

// A Miniature is a cache with the policy of the one that is forecast. Its keys are that one's hashes.
type Miniature interface {
	Get(hash uint64) (Record, bool)
	Has(hash uint64) bool // which is not a use
	Store(hash uint64, r Record)
	Delete(hash uint64) bool
	DeleteFunc(match func(hash uint64, r Record) bool) int
	Clear()
	Len() int
	SetLimit(limit budget.Usage)
}

// Config describes the cache that is forecast. Its functions must not take the cache's locks.
type Config struct {
	Keys    int   // in the miniature of scale 1; see Plan
	Charge  int64 // the part of the byte cap that entries cannot use
	New     func() Miniature
	Room    *budget.Budget
	Traffic func() Traffic // since the cache was made; nil if it does not count lookups
}

// Traffic is a count of lookups, and of the misses among them.
type Traffic struct{ Lookups, Misses uint64 }

// A Forecast is safe for concurrent use. LookedUp, Stored and Deleted take only hashes that it Samples.
type Forecast struct {
	gate    atomic.Uint64 // the greatest hash that it wants to hear of; written under mu
	resting atomic.Bool   // the miniatures hear nothing; written under mu
	cfg     Config
	sampled counter.Set // hits and misses, if cfg.Traffic is nil

	// settled holds hashes that every miniature has just hit. More hits would tell them nothing, so a hot
	// key does not queue for mu. It is written under mu.
	settled [slots]atomic.Uint64

	mu         spin.Mutex // guards the rest
	miniatures [points]Miniature
	threshold  uint64        // the greatest hash in the sample
	limit      budget.Usage  // of the cache, when the miniatures were last sized
	awaited    [slots]uint64 // hashes that the cache has missed, and not stored since
	typical    Record        // the last one stored
	steps      int           // since the last fold
	allowance  allowance
	stores     int // in the smallest miniature, since settled was emptied
	misses     [points]int
	folded     Traffic // as of the last fold
	curve      curve
	streak     streak
}

const slots = 256

// The kinds in sampled.
const (
	hits = iota
	misses
)

// Init makes the forecast ready for use.
func (f *Forecast) Init(cfg Config) {
	f.cfg, f.limit, f.allowance = cfg, cfg.Room.Limit.Load(), newAllowance()
	if cfg.Traffic == nil {
		f.sampled = counter.New(1024)
	}
	for i := range f.miniatures {
		f.miniatures[i] = cfg.New()
	}
	f.setRate(f.wantedRate())
}

// Samples reports whether to tell it of the key. The top bits decide, which do not choose a shard. The
// miniatures hash their keys afresh, so their own tables still have every bit.
func (f *Forecast) Samples(hash uint64) bool { return hash <= f.gate.Load() }

// LookedUp notes a lookup, and whether the cache hit.
func (f *Forecast) LookedUp(hash uint64, hit bool) {
	if hit {
		f.sampled.Add(hits)
	} else {
		f.sampled.Add(misses)
	}
	switch {
	case f.resting.Load():
		f.check()
	case !hit || f.settled[hash%slots].Load() != hash:
		f.lookUp(hash, hit)
	}
}

// lookUp repeats a lookup in the miniatures.
func (f *Forecast) lookUp(hash uint64, hit bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.step()

	var missed [points]bool
	record := f.typical
	for i, m := range f.miniatures {
		r, ok := m.Get(hash)
		if ok {
			record = r
		}
		missed[i] = !ok
	}
	if !hit {
		f.awaited[hash%slots] = hash
	}
	if !slices.Contains(missed[:], true) {
		f.settled[hash%slots].Store(hash)
		return
	}
	// If only the cache has the key, it came before the sample took it in, and its miss would mean nothing.
	counts := !hit || slices.Contains(missed[:], false)
	for i := range f.miniatures {
		if missed[i] && counts {
			f.misses[i]++
		}
		if missed[i] && hit {
			f.store(i, hash, record)
		}
	}
}

// Stored notes a write.
func (f *Forecast) Stored(hash uint64, r Record) {
	if f.resting.Load() {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.step()

	fills := f.awaited[hash%slots] == hash
	f.forget(hash)
	f.typical = r
	f.typical.Pinned = false
	for i, m := range f.miniatures {
		if !fills || !m.Has(hash) {
			f.store(i, hash, r)
		}
	}
}

// store needs f.mu.
func (f *Forecast) store(i int, hash uint64, r Record) {
	f.miniatures[i].Store(hash, r)
	if i > 0 {
		return
	}
	// A key stays settled while a sixteenth of the smallest miniature turns over.
	f.stores++
	if f.stores > f.miniatures[0].Len()/16 {
		f.unsettle()
	}
}

// Deleted notes that the key was deleted, whether or not the cache had it.
func (f *Forecast) Deleted(hash uint64) {
	if f.resting.Load() {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.step()

	f.forget(hash)
	for _, m := range f.miniatures {
		m.Delete(hash)
	}
}

// Cleared notes that the cache was emptied.
func (f *Forecast) Cleared() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fold()
	f.wake()
	f.unsettle()
	for _, m := range f.miniatures {
		m.Clear()
	}
}

// HitRatios returns one for each of Scales. It returns false before there is enough traffic, and for a
// cache with no cap.
func (f *Forecast) HitRatios() ([points]float64, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refresh()
	if f.limit == unlimited || f.curve.seen < min(enoughSampled/f.rate(), enoughLookups) {
		return [points]float64{}, false
	}
	ratios := f.curve.missRatios()
	for i := range ratios {
		ratios[i] = 1 - ratios[i]
	}
	return ratios, true
}

// Either is enough traffic. A cache with few keys may have none in its sample.
const (
	enoughSampled = 1000
	enoughLookups = 100_000
)

// The methods below need f.mu.

func (f *Forecast) forget(hash uint64) {
	f.settled[hash%slots].CompareAndSwap(hash, 0)
	if f.awaited[hash%slots] == hash {
		f.awaited[hash%slots] = 0
	}
}

func (f *Forecast) unsettle() {
	f.stores = 0
	for i := range f.settled {
		if f.settled[i].Load() != 0 {
			f.settled[i].Store(0)
		}
	}
}

// refresh does all the upkeep.
func (f *Forecast) refresh() {
	f.fold()
	f.follow()
}

const stepsPerFold = 1024

// step does the upkeep that is due. Folding is the rarer, since it reads every processor's counts.
func (f *Forecast) step() {
	f.steps++
	if f.steps == stepsPerFold {
		f.fold()
	}
	if f.steps%64 == 0 {
		f.follow()
	}
}

// fold moves the latest counts into the curve.
func (f *Forecast) fold() {
	total, scale := f.traffic()
	latest := counts{
		lookups: float64(total.Lookups-f.folded.Lookups) * scale,
		misses:  float64(total.Misses-f.folded.Misses) * scale,
	}
	for i, n := range f.misses {
		if f.streak.phase == counting {
			latest.sampled[i] = float64(n) / f.rate()
		} else {
			latest.sampled[i] = latest.lookups * f.curve.sampled[i] / max(1, f.curve.lookups)
		}
	}
	f.allowance.spend(f.steps, f.rate())
	f.folded, f.misses, f.steps = total, [points]int{}, 0
	lives := latest.lookups / (halfLife * float64(max(f.cfg.Room.Used.Entries.Load(), leastEntries)))
	f.curve.add(latest, lives)
	f.pace(lives)
}

// halfLife is that of the counts, in lookups for each entry that the cache holds, or for leastEntries.
const (
	halfLife     = 10
	leastEntries = 1024
)

// traffic returns the counts so far, and how many of the cache's lookups each now stands for.
func (f *Forecast) traffic() (total Traffic, scale float64) {
	if f.cfg.Traffic != nil {
		return f.cfg.Traffic(), 1
	}
	missed := f.sampled.Sum(misses)
	return Traffic{Lookups: f.sampled.Sum(hits) + missed, Misses: missed}, 1 / f.rate()
}
