package bytecache

import (
	"cmp"
	"errors"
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
	limit      int64 // of room, when there is no shortage
	pool       *offheap.Pool
	sweeper    *clock.Alarm

	closed       atomic.Bool
	shortage     atomic.Pointer[shortage] // nil if there is none; written under reclaiming
	indexRefused atomic.Bool              // until the next sweep
	room         budget.Budget            // of the shards' chunks and indexes
	roughLen     atomic.Int64             // the sum of the shards'
	indexBytes   atomic.Int64             // likewise
	reclaiming   sync.Mutex               // held by the one writer that is taking room from other shards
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

	st.limit = cfg.MaxBytes - int64(len(st.shards))*arena.FixedBytes(cfg.chunkBytes())
	if cfg.NegativeTTL > 0 {
		st.limit -= cfg.MaxBytes / negativesShare
	}
	st.room.Limit.Bytes.Store(st.limit)
	st.pool = offheap.NewPool(cfg.chunkBytes(), st.limit)

	model := reuse.NewModel(len(st.shards))
	for i := range st.shards {
		s := &st.shards[i]
		s.clock, s.number, s.due = st.clock, int32(i), clock.Never
		s.index.Init(indexConfig)
		s.records.Init(st.pool)
		s.policy = reuse.NewPolicy(model, i, &s.index)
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

func (p *pair) bytes() int64 { return int64(len(p.key)) + int64(len(p.value)) }

// A change is what a caller wants done to the key of a pair.
type change struct {
	deadline int64
	remove   bool                           // the key's entry; the value is not stored
	expired  bool                           // which is why
	loads    []loads                        // the Cache's
	guard    interface{ Registered() bool } // if set, a load: the change is made only while that is registered

	digest   uint32
	room     budget.Reservation
	reclaims bool // it holds st.reclaiming, and keeps its room between tries

	// Why the last try was not enough.
	need    int64 // the bytes that room must cover
	refused *offheap.RefusedError

	// What came of it.
	wasLive bool
	err     error
}

// reject makes the change one that only removes the key's outdated value.
func (ch *change) reject(err error) { ch.remove, ch.err = true, err }

func (st *store) deadlineOf(opts *Options) int64 {
	if !opts.ExpiresAt.IsZero() {
		return st.clock.At(opts.ExpiresAt)
	}
	if ttl := cmp.Or(opts.TTL, st.defaultTTL); ttl != Forever {
		return clock.Add(st.clock.Now(), clock.Jitter(ttl, st.jitter))
	}
	return clock.Never
}

// put applies a change that is to store its value with the options.
func (st *store) put(ch *change, p *pair, opts *Options) {
	ch.deadline = st.deadlineOf(opts)
	switch {
	case p.bytes() > st.maxEntry:
		ch.reject(ErrTooLarge)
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
	if !done {
		st.applyReclaiming(s, ch, p)
	}
}

// try is apply for as far as it can go within the shard.
func (st *store) try(s *shard, ch *change, p *pair) (done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	done = st.tryLocked(s, ch, p)
	if !ch.reclaims && !ch.room.Empty() {
		ch.room.Refund(&st.room)
	}
	return done
}

func (st *store) tryLocked(s *shard, ch *change, p *pair) (done bool) {
	if st.closed.Load() {
		ch.err = ErrClosed
		return true
	}
	if ch.guard != nil && !ch.guard.Registered() {
		return true
	}

	old := s.find(ch.digest, p.key)
	if ch.remove {
		ch.wasLive = s.isLive(old)
		s.discard(ch, old)
	} else {
		if st.shortage.Load().refuses(p) != nil {
			return false
		}
		var hasRoom bool
		old, hasRoom = st.makeRoomLocked(s, ch, p, old)
		if !hasRoom {
			return false
		}
		st.commitLocked(s, ch, p, old)
	}
	st.bookLocked(s, &ch.room)
	if ch.refused != nil {
		return false
	}
	if s.hasLoaded {
		ch.loads[s.number].supersedeLocked(p.key)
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

// commitLocked stores a pair whose room is reserved. The slot is the key's, or the zero slot. If the system refuses memory,
// it sets ch.refused, and the key has no entry.
func (st *store) commitLocked(s *shard, ch *change, p *pair, slot slot) {
	record, err := s.records.Put(recordOf(slot), ch.digest, p.key, p.value)
	if err != nil {
		ch.refused, _ = errors.AsType[*offheap.RefusedError](err)
		if slot.Found() {
			setRecord(slot, 0, slot.Deadline()) // its record is gone already
			s.remove(slot)
		}
		return
	}
	if slot.Found() {
		s.overwrite(slot, record, ch.deadline)
	}

	bytes := int64(arena.SizeOf(p.key, p.value).Bytes()) + s.index.MaxEntryBytes()
	if !slot.Found() {
		hash := spread(ch.digest)
		slot = s.insert(indexed{ch.digest, record}, ch.deadline, st.admitLocked(s, hash, bytes))
	}
	slot.SetLabel(reuse.SizePenalty(bytes))
	slot.Hasten(ch.deadline)
	if ch.deadline < s.due {
		st.setDueLocked(s, ch.deadline)
	}
}

func (st *store) clear() {
	st.eachShard(func(s *shard) {
		s.clear()
		st.bookFreedLocked(s)
	})
	st.pool.Drain()
}

func (st *store) close() {
	st.closed.Store(true)
	st.clear()
}
