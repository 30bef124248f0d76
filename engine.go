package defter

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/counter"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/flight"
	"github.com/defter/defter/internal/observe"
	"github.com/defter/defter/internal/table"
)

// An engine is a cache without its types. It takes keys and values by pointer, to variables that are the caller's
// own copies. Where it finds no value, it leaves the variable with nothing of use.
type engine struct {
	// Fixed by New.
	hits        table.Hits // whose Count is of all lookups
	loadingHits table.Hits // the same, for the methods that may start a reload
	loads       *flight.Group
	closing     chan struct{} // closed by Close

	abandoned atomic.Uint64 // loads
	observers observe.List
	storage
}

func (e *engine) init(cfg *settings, keys *erased.Keys, values *erased.Type, adapter adapter) {
	e.storage.init(cfg, keys, values, adapter)
	if !cfg.disableStats {
		e.hits.Count = counter.New(cfg.heapLimit() / 256) // so that it is negligible
	}
	e.capacity.counterBytes = SizeOf(e.hits.Count)
	e.hits.Clock = e.clock
	for _, s := range e.shards {
		e.hits.Tables = append(e.hits.Tables, &s.values)
	}
	if !e.byRecency {
		e.hits.Keys = keys
	}
	if !e.byRecency && !values.IsBoxed() {
		e.hits.Hasher = keys.Hasher
	}
	e.loadingHits = e.hits
	if cfg.forecast {
		e.hits.LeaveCounting()
	}
	if cfg.forecast || cfg.refreshBefore != 0 || cfg.refreshAfter != 0 {
		e.loadingHits.LeaveCounting()
	}
	e.onOwnRefresh = e.loadingHits.LeaveCounting
	e.loads = flight.New(e.clock, cfg.shards, cfg.maxLoads, cfg.loadTimeout)
	e.closing = make(chan struct{})
	if cfg.forecast {
		e.startForecast()
	}
}

// A finding is what a lookup makes of the cache's value for a key.
type finding uint8

const (
	absent finding = iota
	ageing         // live, but due for a reload in the background
	fresh
)

// probe goes on from what table.Hits has done. It copies the key's value, and counts a hit if that is fresh. Only a
// loading lookup finds a value ageing.
func (e *engine) probe(l table.Lookup, p, value erased.Ptr, loading bool) (hash uint64, deadline int64, found finding) {
	if l.Progress == table.Untried {
		l.Hash = e.keys.Hash(p)
	}
	s, key, ok := e.shardOf(l.Hash), erased.Key{Ptr: p, Hash: l.Hash}, true
	switch {
	case l.Progress == table.Counted:
		return l.Hash, l.Deadline, fresh
	case l.Progress == table.Absent:
		s.noteMiss(l.Hash)
		ok = false
	case l.Progress != table.Copied || e.clock.Reached(l.Deadline):
		l.Deadline, ok = s.get(key, value)
	case s.isNews(l.Cell):
		s.policy.hit(l.Cell)
	}
	switch {
	case !ok:
		return l.Hash, 0, absent
	case loading && s.wantsReload(key, l.Deadline):
		return l.Hash, 0, ageing
	}
	e.countLookup(l.Hash, hit)
	return l.Hash, l.Deadline, fresh
}

// probeLoading is the whole of a probe, for a loading method.
func (e *engine) probeLoading(key, value erased.Ptr) (hash uint64, deadline int64, found finding) {
	return e.probe(e.loadingHits.Find(key, value), key, value, true)
}

// get is probe for Get. After a miss it clears the variable, and reports whether an observer wants the key.
func (e *engine) get(l table.Lookup, key, value erased.Ptr) (found, observed bool) {
	hash, _, state := e.probe(l, key, value, false)
	if state == fresh {
		return true, false
	}
	if l.Progress != table.Absent {
		e.valueConfig.Values.Clear(value)
	}
	e.countLookup(hash, miss)
	return false, e.observers.WantsMisses()
}

func (e *engine) getEntry(key, value erased.Ptr) (expiresAt time.Time, ok bool) {
	hash, deadline, found := e.probe(e.hits.Find(key, value), key, value, false)
	if found == fresh {
		return e.clock.Time(deadline), true
	}
	e.countLookup(hash, miss)
	e.observers.Miss(key)
	return time.Time{}, false
}

// peek finds a value that is less than the window past its deadline.
func (e *engine) peek(p, value erased.Ptr, window time.Duration) (expiresAt time.Time, stale, ok bool) {
	key := e.keys.Key(p)
	deadline, ok := e.shardOf(key.Hash).peek(key, value, window)
	if !ok {
		return time.Time{}, false, false
	}
	return e.clock.Time(deadline), window != 0 && e.clock.Reached(deadline), true
}

// all copies each live value in turn, and yields its key.
func (e *engine) all(value erased.Ptr, yield func(key erased.Ptr) bool) {
	keys := e.keys.NewList()
	e.walk(func(_ *shard, slot table.Slot) { slot.CopyKey(keys.Add()) }, func() bool {
		defer keys.Reset()
		for i := range keys.Len() {
			key := e.keys.Key(keys.At(i))
			_, ok := e.shardOf(key.Hash).peek(key, value, 0) // the loop's body may have changed it
			if ok && !yield(key.Ptr) {
				return false
			}
		}
		return true
	})
}

// set takes options that may be nil.
func (e *engine) set(p, value erased.Ptr, opts *Options) error {
	key := e.keys.Key(p)
	if !e.keys.Valid(p) {
		return ErrInvalidKey
	}
	e.shardOf(key.Hash).prefetch(key.Hash) // so that those misses overlap the reading of the clock
	var ch change
	var m mutation // built in place: a copy of newMutation's would stall on its stores
	m.st = &e.storage
	m.resolve(&ch.attrs, opts)
	e.store(&ch, key.Ptr, value)
	m.apply(&ch, key, value)
	m.finish()
	return ch.err
}

// setIfAbsent copies the key's live value to present, if it has one.
func (e *engine) setIfAbsent(p, value, present erased.Ptr) (loaded bool, err error) {
	key := e.keys.Key(p)
	if !e.keys.Valid(p) {
		return false, ErrInvalidKey
	}
	for {
		_, loaded = e.shardOf(key.Hash).get(key, present)
		if loaded {
			return true, nil
		}
		ch, m := change{only: ifNotLive}, e.newMutation()
		m.resolve(&ch.attrs, nil)
		e.store(&ch, p, value)
		m.apply(&ch, key, value)
		m.finish()
		if ch.applied || ch.err != nil {
			return false, ch.err
		}
	}
}

// touch needs a variable for the value.
func (e *engine) touch(key, value erased.Ptr, ttl time.Duration) bool {
	ch := change{op: opStore, by: byTouch, only: ifLive, touchTTL: ttl}
	e.mutate(&ch, e.keys.Key(key), value)
	return ch.applied
}

func (e *engine) delete(key erased.Ptr) (wasLive bool) {
	ch := change{op: opDelete}
	e.mutate(&ch, e.keys.Key(key), erased.Ptr{})
	return ch.wasLive
}

func (e *engine) clear() {
	m := e.newMutation()
	for s := range e.shardsFrom(0) {
		s.mu.Lock()
		s.supersedeAllLocked(&m)
		removed := s.clearLocked(&m)
		s.mu.Unlock()
		m.refund()
		m.reportCleared(s, removed)
	}
	if e.forecast != nil {
		e.forecast.cleared()
	}
	m.finish()
}

func (e *engine) close() {
	wasClosed := e.closed.Swap(true)
	if !wasClosed {
		close(e.closing)
	}
	e.loads.Close()
	e.sweeper.Stop()
	e.clear()
}

// caps returns MaxEntries, MaxBytes and MaxWeight as they are now.
func (e *engine) caps() (maxEntries int, maxBytes, maxWeight int64) {
	limit := e.capacity.room.Limit.Load()
	if e.cfg.maxEntries != 0 {
		maxEntries = Unlimited
		if limit.Entries != budget.NoLimit {
			maxEntries = int(limit.Entries)
		}
	}
	if e.cfg.maxBytes != 0 {
		maxBytes = limit.Bytes
	}
	if e.cfg.maxWeight != 0 {
		maxWeight = limit.Bytes
	}
	return maxEntries, maxBytes, maxWeight
}

func (e *engine) setMaxEntries(n int) error {
	switch {
	case e.cfg.maxEntries == 0:
		return errors.New("defter: SetMaxEntries needs a cache that was made with MaxEntries")
	case n == Unlimited:
		return e.resize(func(limit *budget.Usage) { limit.Entries = budget.NoLimit })
	case n <= 0:
		return fmt.Errorf("defter: MaxEntries is %d; it must be positive or Unlimited", n)
	}
	return e.resize(func(limit *budget.Usage) { limit.Entries = int64(n) })
}

// setMaxSize changes MaxBytes or MaxWeight, of which New was given the first value.
func (e *engine) setMaxSize(field string, first, n int64) error {
	switch {
	case first == 0:
		return fmt.Errorf("defter: Set%[1]s needs a cache that was made with %[1]s", field)
	case n <= 0:
		return fmt.Errorf("defter: %s is %d; it must be positive", field, n)
	}
	return e.resize(func(limit *budget.Usage) { limit.Bytes = n })
}
