package bytecache

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/arena"
	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/offheap"
	"github.com/defter/defter/internal/prefetch"
	"github.com/defter/defter/internal/reuse"
)

// A store is the part of a cache that holds memory. It must not lead to the Cache or to any function of the
// user's, since it is what the cleanup of a dropped Cache keeps alive.
type store struct {
	// Fixed by New.
	shards     []shard
	seed       maphash.Seed
	hashMask   uint64 // all ones, except in tests that want a bad hash
	clock      *clock.Clock
	defaultTTL time.Duration // Forever if there is none
	jitter     float64
	maxBytes   int64
	maxEntry   int64
	pool       *offheap.Pool
	sweeper    *clock.Alarm

	closed     atomic.Bool
	room       budget.Budget // of the shards' chunks and indexes
	roughLen   atomic.Int64  // the sum of the shards'
	reclaiming sync.Mutex    // held by the one writer that is taking room from other shards
}

func newStore(cfg *Config) *store {
	st := &store{
		shards:     make([]shard, cfg.shardCount()),
		seed:       maphash.MakeSeed(),
		hashMask:   math.MaxUint64,
		clock:      clock.New(cfg.ExactClock),
		defaultTTL: cmp.Or(cfg.TTL, Forever),
		jitter:     cfg.Jitter,
		maxBytes:   cfg.MaxBytes,
		maxEntry:   cfg.maxEntry(),
	}
	st.sweeper = clock.NewAlarm(st.clock, st, (*store).sweep)

	limit := cfg.MaxBytes - int64(len(st.shards))*arena.FixedBytes(cfg.chunkBytes())
	if cfg.NegativeTTL > 0 {
		limit -= cfg.MaxBytes / negativesShare
	}
	st.room.Limit.Bytes.Store(limit)
	st.pool = offheap.NewPool(cfg.chunkBytes(), limit)

	model := reuse.NewModel(len(st.shards))
	for i := range st.shards {
		s := &st.shards[i]
		s.clock, s.due = st.clock, clock.Never
		s.index.Init(&indexConfig)
		s.records.Init(st.pool)
		s.policy = reuse.NewPolicy(model, i, &s.tick, &s.index)
	}
	return st
}

func (st *store) locate(key []byte) (s *shard, digest uint32) {
	hash := maphash.Bytes(st.seed, key) & st.hashMask
	s = &st.shards[hash&uint64(len(st.shards)-1)]
	prefetch.ForWrite(&s.mu) // or taking it would fetch its line twice: to read, and to write
	return s, uint32(hash >> 32)
}

// eachShard calls visit under the lock of each shard in turn.
func (st *store) eachShard(visit func(*shard)) {
	for i := range st.shards {
		s := &st.shards[i]
		s.mu.Lock()
		visit(s)
		s.mu.Unlock()
	}
}

// A pair is kept out of its change, with whose pointers the compiler would move the caller's bytes to the heap.
type pair struct{ key, value []byte }

// A change is what a caller wants done to the key of a pair.
type change struct {
	deadline int64
	remove   bool // the key's entry; the value is not stored
	expired  bool // which is why
	loads    *loads
	flight   flight // if set, only while it is registered

	digest uint32
	room   budget.Reservation

	// What came of it.
	wasLive bool
	err     error
}

// put applies a change that is to store its value with the options.
func (st *store) put(ch *change, p *pair, opts *Options) {
	ch.deadline = clock.Never
	if !opts.ExpiresAt.IsZero() {
		ch.deadline = st.clock.At(opts.ExpiresAt)
	} else if ttl := cmp.Or(opts.TTL, st.defaultTTL); ttl != Forever {
		ch.deadline = clock.Add(st.clock.Now(), clock.Jitter(ttl, st.jitter))
	}

	switch {
	case int64(len(p.key))+int64(len(p.value)) > st.maxEntry:
		ch.remove, ch.err = true, ErrTooLarge
	case st.clock.Reached(ch.deadline):
		ch.remove, ch.expired = true, true
	}
	st.apply(ch, p)
}

// apply is the one path by which a key's entry changes, apart from eviction and expiry.
func (st *store) apply(ch *change, p *pair) {
	var s *shard
	s, ch.digest = st.locate(p.key)
	done := st.try(s, ch, p)
	if !ch.room.Empty() {
		ch.room.Refund(&st.room)
	}
	if !done {
		st.applyReclaiming(s, ch, p)
	}
}

// try is apply for as far as it can go within the shard.
func (st *store) try(s *shard, ch *change, p *pair) (done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st.closed.Load() {
		ch.err = ErrClosed
		return true
	}
	if ch.flight != nil && !ch.flight.Registered() {
		return true
	}

	old := s.find(ch.digest, p.key)
	if ch.remove {
		ch.wasLive = s.isLive(old)
		s.discard(ch, old)
	} else {
		var hasRoom bool
		old, hasRoom = st.makeRoom(s, ch, p, old)
		if !hasRoom {
			return false
		}
		st.commit(s, ch, p, old)
	}
	st.book(s, &ch.room)
	if s.hasLoaded {
		s.supersede(ch.loads, p.key)
	}
	return true
}

// discard makes a change that stores nothing.
func (s *shard) discard(ch *change, old slot) {
	if old.Found() {
		s.remove(old)
	}
	if ch.err != nil {
		s.counts.rejections++
	}
	if ch.expired {
		s.counts.expirations++
	}
}

// commit stores a pair whose room is reserved. The slot is the key's, or the zero slot. It needs s.mu.
func (st *store) commit(s *shard, ch *change, p *pair, slot slot) {
	record, err := s.records.Put(recordOf(slot), ch.digest, p.key, p.value)
	if slot.Found() {
		s.overwrite(slot, record, ch.deadline)
	}
	if err != nil {
		st.pool.Drain()
		ch.err = fmt.Errorf("bytecache: the system refused memory: %w", err)
		s.discard(ch, slot)
		return
	}

	bytes := int64(arena.SizeOf(p.key, p.value).Bytes()) + s.index.MaxItemBytes()
	if !slot.Found() {
		hash := spread(ch.digest)
		slot = s.index.Insert(hash, ch.digest, record, ch.deadline, st.admit(s, hash, bytes))
	}
	slot.SetLabel(reuse.SizePenalty(bytes))
	slot.Hasten(ch.deadline)
	if ch.deadline < s.due {
		st.setDue(s, ch.deadline)
	}
}

// setDue needs s.mu.
func (st *store) setDue(s *shard, due int64) {
	s.due = due
	st.sweeper.RingBy(clock.SweepAfter(due))
}

// sweep removes all that is due, a segment of one shard's index at a time.
func (st *store) sweep() {
	for i := range st.shards {
		for from, more := uint64(0), true; more; more = from != 0 {
			from = st.sweepSegment(&st.shards[i], from)
		}
	}
	st.pool.Trim(0)
}

func (st *store) sweepSegment(s *shard, from uint64) (next uint64) {
	var freed budget.Reservation
	defer freed.Refund(&st.room)
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := st.clock.Now(); s.due <= now {
		next = s.index.Sweep(from, now, math.MaxInt, s.unlink)
		st.book(s, &freed)
		if next != 0 {
			return next
		}
		s.due = s.index.Earliest()
	}
	st.setDue(s, s.due)
	return 0
}

func (st *store) clear() {
	st.eachShard(func(s *shard) {
		s.index.Clear()
		s.records.Clear()
		var freed budget.Reservation
		st.book(s, &freed)
		freed.Refund(&st.room)
	})
	st.pool.Drain()
}

func (st *store) close() {
	st.closed.Store(true)
	st.clear()
}
