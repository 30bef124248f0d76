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
	wait()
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
	times *times // nil without a ttl, metrics or ShouldUpdate; the last tells entries apart by it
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

	reports outbox.Queue // calls OnEvict and OnReject, and OnExit after them
	locks   *keyLocks    // nil without ShouldUpdate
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
	// Size is for a cost of 0, which Options cannot express.
	config := defter.Config[K, entry]{MaxWeight: cfg.maxCost, Size: func(_ K, e entry) int64 { return e.cost }}
	if cfg.metrics || cfg.onEvict != nil || cfg.onExit != nil {
		config.OnRemove = s.removed
	}
	if cfg.metrics {
		s.metrics = &Metrics{stats: s.stats}
	}
	if cfg.shouldUpdate != nil {
		s.locks = new(keyLocks)
	}

	var err error
	s.engine, err = defter.New(config)
	return s, s.metrics, err
}

func (s *keyed[K]) age(t *times) time.Duration { return time.Since(s.epoch) - t.written }

func (s *keyed[K]) left(t *times) time.Duration { return t.ttl - s.age(t) }

func (s *keyed[K]) get(key erased.Ptr) (any, bool) {
	if s.closed.Load() {
		return nil, false
	}
	e, ok := s.engine.Get(s.keys.borrow(key))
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
		if visit(e.value) {
			return
		}
	}
}

func (s *keyed[K]) set(p erased.Ptr, value any, cost int64, ttl time.Duration) bool {
	if !s.cfg.ignoreInternalCost {
		cost = min(cost, math.MaxInt64-internalCost) + internalCost
	}
	key, e := s.keys.own(p), entry{value: value, cost: max(cost, 0)}
	if ttl != 0 || s.metrics != nil || s.locks != nil {
		e.times = &times{time.Since(s.epoch), ttl}
	}

	// While the callbacks lag, only an overwrite is taken: to drop that would leave an outdated value.
	lagging := !s.reports.Admit()
	if lagging && !s.has(key) {
		s.metrics.countDrop()
		return false
	}

	var err error
	if s.cfg.shouldUpdate == nil {
		err = s.write(key, e)
	} else {
		err = s.update(key, e)
	}
	switch {
	case err == nil:
		return true
	case errors.Is(err, defter.ErrClosed):
		return false
	case lagging:
		s.metrics.countDrop()
		return false
	}
	s.report(s.cfg.onReject, key, e)
	return true
}

func (s *keyed[K]) has(key K) bool {
	_, found := s.engine.Peek(key)
	return found
}

func (s *keyed[K]) write(key K, e entry) error {
	opts := defter.Options{Weight: e.cost}
	if e.times != nil {
		opts.TTL = e.times.ttl
	}
	return s.engine.SetWith(key, e, opts)
}

func (s *keyed[K]) delete(p erased.Ptr) {
	key := s.keys.own(p)
	if s.locks == nil {
		s.engine.Delete(key)
	} else {
		s.locked(key, func() { s.engine.Delete(key) })
	}
}

func (s *keyed[K]) wait() { s.reports.Wait() }

func (s *keyed[K]) clear() { s.empty(s.engine.Clear) }

func (s *keyed[K]) close() {
	s.closed.Store(true)
	s.empty(func() { _ = s.engine.Close() }) // it never fails
}

func (s *keyed[K]) empty(removeAll func()) {
	s.clearing.Add(1)
	removeAll()
	s.clearing.Add(-1)
	s.reports.Wait()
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
	displaced := cause == defter.Replaced || cause == defter.Deleted && s.clearing.Load() == 0
	switch {
	case !displaced:
		s.report(s.cfg.onEvict, key, e)
	case s.locks != nil:
		s.lockOf(key).displaced = new(e) // this goroutine holds the lock
	default:
		s.exit(e.value)
	}
}

// report queues OnEvict or OnReject, which may be nil, and then OnExit.
func (s *keyed[K]) report(callback func(Item[any]), key K, e entry) {
	if callback == nil && s.cfg.onExit == nil {
		return
	}
	s.reports.Post(func() {
		defer s.exit(e.value)
		if callback != nil {
			callback(s.item(key, e))
		}
	})
}

func (s *keyed[K]) item(key K, e entry) Item[any] {
	item := Item[any]{Value: e.value, Cost: e.cost}
	item.Key, item.Conflict = s.cfg.hash(s.keys.wrap(key))
	if e.expires() {
		item.Expiration = s.epoch.Add(e.times.written).Add(e.times.ttl)
	}
	return item
}

func (s *keyed[K]) exit(value any) {
	if s.cfg.onExit != nil {
		s.cfg.onExit(value)
	}
}
