package ristretto

import (
	"errors"
	"math"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/compat/internal/outbox"
	"github.com/defter/defter/internal/erased"
)

// A store is a Cache without its types. It is an interface so that no type of a user's leads to a defter.Cache,
// whose methods would then be compiled in the user's package, once for texts and once for numbers. Its methods
// are lent a variable of a Key type.
type store interface {
	get(key erased.Ptr) (value any, ok bool)
	timeLeft(key erased.Ptr) (time.Duration, bool)
	set(key erased.Ptr, value any, cost int64, ttl time.Duration) bool
	delete(key erased.Ptr)
	each(visit func(value any) (stop bool))
	clear()
	close()
	maxCost() int64
	setMaxCost(n int64)
	stats() defter.Stats
	observe(miss func(string)) (stop func())
}

// internalCost is the size of an entry of the original's.
const internalCost = 32 + 3*bits.UintSize/8

// An entry has four words, which is the most that the compiler keeps in registers.
type entry struct {
	value any
	cost  int64
	times *times // nil unless there is a ttl or there are metrics
}

type times struct {
	written time.Duration // since the store's epoch
	ttl     time.Duration // 0 if it never expires
}

func (e entry) expires() bool { return e.times != nil && e.times.ttl != 0 }

// keyed is the store for keys that are texts, or for those that are numbers.
type keyed[K string | uint64] struct {
	engine *defter.Cache[K, entry]
	keys   keyCodec[K]
	cfg    *settings
	epoch  time.Time

	metrics  *Metrics // may be nil
	closed   atomic.Bool
	clearing atomic.Int32 // calls of Clear and Close under way, whose removals the engine reports as it does Del's

	reports outbox.Mutex[func(Item[any]), Item[any]] // gives OnEvict and OnReject their turns
}

func newStore(cfg *settings) (store, *Metrics, error) {
	if err := cfg.validate(); err != nil {
		return nil, nil, err
	}
	if isText(cfg.keyKind) {
		return newKeyed(cfg, textCodec(cfg.keyKind))
	}
	return newKeyed(cfg, numberCodec(cfg.keyKind))
}

func newKeyed[K string | uint64](cfg *settings, keys keyCodec[K]) (store, *Metrics, error) {
	s := &keyed[K]{keys: keys, cfg: cfg, epoch: time.Now()}
	// Size is for Update, which takes no Options, and for a cost of 0, which they cannot express.
	config := defter.Config[K, entry]{MaxWeight: cfg.maxCost, Size: func(_ K, e entry) int64 { return e.cost }}
	if cfg.metrics || cfg.onEvict != nil || cfg.onExit != nil {
		config.OnRemove = s.removed
	}
	if cfg.metrics {
		s.metrics = &Metrics{stats: s.stats}
	}
	s.reports.SetCallback(func(callback func(Item[any]), item Item[any]) {
		defer s.exit(item.Value)
		callback(item)
	})
	s.reports.Serialize()

	var err error
	s.engine, err = defter.New(config)
	return s, s.metrics, err
}

func (s *keyed[K]) age(t *times) time.Duration { return time.Since(s.epoch) - t.written }

func (s *keyed[K]) left(t *times) time.Duration { return t.ttl - s.age(t) }

// overdue matters only with ShouldUpdate, where the engine learns a value's deadline after the value.
func (s *keyed[K]) overdue(e entry) bool { return e.expires() && s.left(e.times) <= 0 }

func (s *keyed[K]) get(key erased.Ptr) (any, bool) {
	if s.closed.Load() {
		return nil, false
	}
	e, ok := s.engine.Get(s.keys.borrow(key))
	if s.cfg.shouldUpdate != nil && s.overdue(e) {
		return nil, false
	}
	return e.value, ok
}

func (s *keyed[K]) timeLeft(key erased.Ptr) (time.Duration, bool) {
	found, ok := s.engine.Peek(s.keys.borrow(key))
	if !found.Value.expires() {
		return 0, ok
	}
	left := s.left(found.Value.times)
	return max(left, 0), left > 0
}

func (s *keyed[K]) each(visit func(value any) (stop bool)) {
	for _, e := range s.engine.All() {
		if !s.overdue(e) && visit(e.value) {
			return
		}
	}
}

func (s *keyed[K]) set(p erased.Ptr, value any, cost int64, ttl time.Duration) bool {
	if !s.cfg.ignoreInternalCost {
		cost = min(cost, math.MaxInt64-internalCost) + internalCost
	}
	key, e := s.keys.own(p), entry{value: value, cost: max(cost, 0)}
	if ttl != 0 || s.metrics != nil {
		e.times = &times{time.Since(s.epoch), ttl}
	}

	var err error
	if s.cfg.shouldUpdate == nil {
		err = s.engine.SetWith(key, e, defter.Options{TTL: ttl, Weight: e.cost})
	} else {
		err = s.update(key, e)
	}
	if err == nil {
		return true
	}
	if errors.Is(err, defter.ErrClosed) {
		return false
	}
	s.report(s.cfg.onReject, key, e)
	return true
}

var errTurnedDown = errors.New("ristretto: ShouldUpdate returned false")

// update stores e if ShouldUpdate allows it.
func (s *keyed[K]) update(key K, e entry) error {
	var allowed, timed bool
	defer func() { // even if a callback panics
		if allowed && timed {
			s.settleDeadline(key)
		}
	}()
	_, err := s.engine.Update(key, func(old entry, found bool) (entry, bool) {
		allowed = !found || s.overdue(old) || s.cfg.shouldUpdate(e.value, old.value)
		timed = e.expires() || old.expires()
		return e, allowed
	})
	if err == nil && !allowed {
		return errTurnedDown
	}
	return err
}

// settleDeadline gives the engine the deadline of the key's value, since Update keeps the previous one. Another
// write may come between the look and the Touch, so it ends only on a look that confirms the last.
func (s *keyed[K]) settleDeadline(key K) {
	for given := new(times); ; {
		found, ok := s.engine.Peek(key)
		if !ok || found.Value.times == given {
			return
		}
		given = found.Value.times
		left := defter.Forever
		if found.Value.expires() {
			left = max(s.left(given), 1)
		}
		s.engine.Touch(key, left)
	}
}

func (s *keyed[K]) delete(key erased.Ptr) { s.engine.Delete(s.keys.own(key)) }

func (s *keyed[K]) clear() {
	s.clearing.Add(1)
	defer s.clearing.Add(-1)
	s.engine.Clear()
	s.metrics.Clear()
}

func (s *keyed[K]) close() {
	s.closed.Store(true)
	s.clearing.Add(1)
	defer s.clearing.Add(-1)
	_ = s.engine.Close() // it never fails
	s.metrics.Clear()
}

func (s *keyed[K]) maxCost() int64 { return s.engine.Config().MaxWeight }

// setMaxCost fails only on a closed cache, since nothing is pinned.
func (s *keyed[K]) setMaxCost(n int64) { _ = s.engine.SetMaxWeight(max(n, 1)) }

func (s *keyed[K]) stats() defter.Stats { return s.engine.Stats() }

func (s *keyed[K]) observe(miss func(string)) (stop func()) {
	return s.engine.Observe(defter.Observer[K]{Miss: func(key K) { miss(s.keys.wrap(key).String()) }})
}

func (s *keyed[K]) removed(key K, e entry, cause defter.Cause) {
	switch {
	case s.metrics == nil:
	case cause == defter.Replaced:
		s.metrics.updates.Add(1)
	default:
		s.metrics.countRemoval(cause, e.cost, s.age(e.times))
	}
	if cause == defter.Replaced || cause == defter.Deleted && s.clearing.Load() == 0 {
		s.exit(e.value)
	} else {
		s.report(s.cfg.onEvict, key, e)
	}
}

// report calls OnEvict or OnReject, which may be nil, and then OnExit.
func (s *keyed[K]) report(callback func(Item[any]), key K, e entry) {
	if callback == nil {
		s.exit(e.value)
		return
	}
	item := Item[any]{Value: e.value, Cost: e.cost}
	item.Key, item.Conflict = s.cfg.hash(s.keys.wrap(key))
	if e.expires() {
		item.Expiration = s.epoch.Add(e.times.written).Add(e.times.ttl)
	}
	s.reports.Lock()
	defer s.reports.Unlock()
	s.reports.Post(callback, item)
}

func (s *keyed[K]) exit(value any) {
	if s.cfg.onExit != nil {
		s.cfg.onExit(value)
	}
}
