package defter

import (
	"errors"
	"fmt"
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/table"
)

// capacity is the caps of a whole cache, and what counts toward them. Writers change it with no lock.
type capacity struct {
	room      budget.Budget // everything
	negatives budget.Budget // negative entries, which are in room too

	// The parts of room that decide whether evicting could help.
	protected         budget.Tally // the entries that may not be evicted
	protectedTagBytes atomic.Int64 // the most that their tags could need
	overhead          atomic.Int64 // the tables and tag indexes of values

	awaited      atomic.Bool // a writer keeps its reservation while it waits for that of others
	shardBits    int         // fixed by New
	aside        int64       // bytes of room that the forecast takes; fixed by New
	counterBytes int64       // what the lookup counters take; fixed by New
	resizing     sync.Mutex  // held while a cap changes

	// Written under resizing.
	shardBytes  atomic.Int64 // what the shards and counters took for themselves when a cap last changed
	shardCharge atomic.Int64 // the part of that which is in room
}

func (c *capacity) init(limit budget.Usage, shards int) {
	c.setLimit(limit)
	c.shardBits = bits.TrailingZeros(uint(shards))
}

// setAside takes bytes out of the room for good.
func (c *capacity) setAside(bytes int64) {
	c.aside = bytes
	c.room.Used.Bytes.Add(bytes)
}

// shardChargeAt returns what the shards count toward a cap. New makes few enough that this is nothing, but they
// all stay when the cap is lowered. Entries always keep some room.
func (c *capacity) shardChargeAt(maxBytes int64) int64 {
	bytes := c.shardBytes.Load()
	if negligible := max(32<<10, maxBytes/50); bytes <= negligible {
		return 0
	}
	return min(bytes, maxBytes-maxBytes/4)
}

// weighShards estimates what the shards take for themselves. No entry is charged for the fixed cost of a
// table that is nearly empty, so that is here too. The rates are from the heap of 1,024 such shards.
func (st *storage[K, V]) weighShards() int64 {
	const (
		values    = 1400 // with a policy and a lane of loads
		negatives = 1100
		tags      = 2000
	)
	var anyNegatives, anyTags int64 // what one shard has, the others soon will
	st.eachShard(func(s *shard[K, V]) {
		if s.negatives.Load() != nil {
			anyNegatives = negatives
		}
		if s.tags != nil {
			anyTags = tags
		}
	})
	each := int64(unsafe.Sizeof(st.shards[0])) + values + anyNegatives + anyTags
	return st.capacity.counterBytes + int64(len(st.shards))*each
}

// fixedBytes returns the part of room that is not for entries.
func (c *capacity) fixedBytes() int64 { return c.aside + c.shardCharge.Load() }

// tinyCap is the entry cap below which a tenth is nothing, so negative entries use only free room.
const tinyCap = 10

func (c *capacity) tiny() bool { return c.room.Limit.Entries.Load() < tinyCap }

func (c *capacity) setLimit(limit budget.Usage) {
	c.room.Limit.Store(limit)
	charge := c.shardChargeAt(limit.Bytes)
	c.room.Used.Bytes.Add(charge - c.shardCharge.Load())
	c.shardCharge.Store(charge)
	if limit.Entries >= tinyCap {
		limit.Entries /= 10
	}
	limit.Bytes /= 10
	c.negatives.Limit.Store(limit)
}

func (c *capacity) values() int64 {
	return max(0, c.room.Used.Entries.Load()-c.negatives.Used.Entries.Load())
}

// fairShare returns the evictable entries of an average shard.
func (c *capacity) fairShare() int64 { return (c.values() - c.protected.Entries.Load()) >> c.shardBits }

// perShard estimates how many entries a shard holds when the cache is full.
func (c *capacity) perShard() int {
	const most = 1 << 30
	limit := c.room.Limit.Load()
	if limit.Bytes != budget.NoLimit {
		used, fixed := c.room.Used.Load(), c.fixedBytes()
		limit.Entries = min(limit.Entries, (limit.Bytes-fixed)/max(1, (used.Bytes-fixed)/max(1, used.Entries)))
	}
	return int(max(1, min(limit.Entries>>c.shardBits, most)))
}

// weightOf returns how many average entries would fit in the room of one that points to so many bytes.
func (c *capacity) weightOf(bytes int64) float32 {
	used := c.room.Used.Load()
	return (float32(bytes)*float32(used.Entries) + float32(c.overhead.Load()+1)) / float32(max(0, used.Bytes-c.fixedBytes())+1)
}

// fullOfEntries reports whether MaxEntries is the cap that binds.
func (c *capacity) fullOfEntries() bool {
	limit := c.room.Limit.Entries.Load()
	return limit != budget.NoLimit && c.room.Used.Entries.Load() >= limit
}

// usageOf returns what an entry counts toward the caps, without its share of the overhead.
func usageOf[K comparable, V any](slot table.Slot[K, V]) budget.Usage {
	return budget.Usage{Entries: 1, Bytes: slot.Attr(bytesColumn)}
}

// A protection is the room that some protected entries hold.
type protection struct {
	budget.Usage
	tagBytes int64 // the most that their tags could need
}

func (p protection) plus(q protection) protection {
	return protection{p.Plus(q.Usage), p.tagBytes + q.tagBytes}
}

func (p protection) minus(q protection) protection {
	return protection{p.Minus(q.Usage), p.tagBytes - q.tagBytes}
}

func (r *rules[K, V]) protectionFor(a *attrs) protection {
	return protection{budget.Usage{Entries: 1, Bytes: a.bytes}, r.maxTagBytes(a.tags)}
}

// protectionOf returns nothing for an evictable entry, or the zero Slot. It needs s.mu.
func (s *shard[K, V]) protectionOf(slot table.Slot[K, V]) (p protection) {
	if !slot.Found() || slot.Candidate() {
		return p
	}
	p.Usage = usageOf(slot)
	if s.sizer != nil {
		p.tagBytes = s.maxTagBytes(s.tagsOf(slot))
	}
	return p
}

func (r *rules[K, V]) maxTagBytes(names []string) int64 {
	if r.sizer == nil {
		return 0
	}
	return r.tagConfig.MaxBytes(names)
}

// protect records what a step has added to the shard's protected entries. It takes the net amount, so that
// other writers never see an overwritten entry counted twice. It needs s.mu.
func (m *mutation[K, V]) protect(s *shard[K, V], added protection) {
	c := &m.st.capacity
	s.protected = s.protected.plus(added)
	c.protected.Add(added.Usage)
	if added.tagBytes != 0 {
		c.protectedTagBytes.Add(added.tagBytes)
	}
}

// book records what a step has added to the shard's entries, and to its overhead. It needs s.mu.
func (m *mutation[K, V]) book(s *shard[K, V], added budget.Usage) {
	m.room.Fill(added)
	if s.sizer == nil {
		return
	}
	s.bytes += added.Bytes
	if grown := s.values.Bytes() + s.tags.Bytes() - s.overhead; grown != 0 {
		s.overhead += grown
		m.room.Fill(budget.Usage{Bytes: grown})
		m.st.capacity.overhead.Add(grown)
	}
}

// refund gives back the room that the mutation holds.
func (m *mutation[K, V]) refund() {
	if !m.room.Empty() || !m.negativeRoom.Empty() || m.keepsRoom {
		m.giveBack()
	}
}

func (m *mutation[K, V]) giveBack() {
	c := &m.st.capacity
	m.room.Refund(&c.room)
	m.negativeRoom.Refund(&c.negatives)
	if m.keepsRoom {
		m.keepsRoom = false
		c.awaited.Store(false)
	}
}

// reserve gets the room that a value needs, or says what is in the way. It needs s.mu.
func (m *mutation[K, V]) reserve(s *shard[K, V], ch *change[K, V], old table.Slot[K, V]) blocker {
	need := budget.Usage{Entries: 1, Bytes: ch.bytes}
	if old.Found() {
		need = budget.Usage{Bytes: ch.bytes - old.Attr(bytesColumn)}
	}
	if n := s.negatives.Load(); n != nil && ch.by != byTouch {
		need = need.Minus(n.usageOf(ch.hash, ch.key))
	}
	var growth table.Growth
	if s.sizer != nil {
		growth = s.values.Growth(ch.hash, !old.Found(), ch.optionalColumns())
		if len(ch.tags) > 0 || old.Found() && isTagged(old) {
			growth.Bytes += s.tagConfig.Growth(s.tags, ch.hash, ch.key, ch.tags)
		}
	}

	room := &m.st.capacity.room
	hasEntry := m.room.CoverEntries(room, need.Entries)
	switch {
	case hasEntry && m.room.CoverBytes(room, need.Bytes+growth.Bytes):
		return unblocked
	case !m.fits(s, ch, old, growth.Bytes-growth.Avoidable):
		return noVictims
	case hasEntry && growth.Avoidable > 0:
		return noPlace
	default:
		return noRoom
	}
}

// fits decides, before anything is evicted, whether evicting could make room for the value. What other
// writers have stored or reserved plays no part, unless it is protected.
func (m *mutation[K, V]) fits(s *shard[K, V], ch *change[K, V], old table.Slot[K, V], growth int64) bool {
	if s.sizer == nil {
		c := &m.st.capacity
		return old.Found() || c.protected.Entries.Load() < c.room.Limit.Entries.Load()
	}
	added := s.protectionFor(&ch.attrs).minus(s.protectionOf(old)) // the new value cannot make way for itself
	return m.st.couldFit(added, growth, m.st.capacity.room.Limit.Load())
}

// couldFit reports whether the cache would be within a limit after evicting all that may be evicted, with
// some more that is protected, and the growth in overhead that this causes.
func (st *storage[K, V]) couldFit(added protection, growth int64, limit budget.Usage) bool {
	c := &st.capacity
	stays := c.protected.Load().Plus(added.Usage)
	if st.sizer != nil {
		// The tables shrink as they empty, so only part of today's overhead need stay.
		shrunk := stays.Entries*st.shards[0].values.MaxItemBytes() + c.protectedTagBytes.Load() + added.tagBytes
		stays.Bytes += c.aside + c.shardChargeAt(limit.Bytes) + min(shrunk, c.overhead.Load()+growth)
	}
	return stays.Within(limit)
}

// tooLarge reports whether the value would not fit in an empty cache.
func (st *storage[K, V]) tooLarge(a *attrs) bool {
	alone := st.capacity.fixedBytes() + a.bytes + st.shards[0].values.MaxItemBytes() + st.maxTagBytes(a.tags)
	return st.sizer != nil && alone > st.capacity.room.Limit.Bytes.Load()
}

// awaitRoom is for a writer that has found nothing to evict, because the room is in the reservations of
// others. One such writer keeps what it has, and the rest give way, so one of them always gets through.
func (m *mutation[K, V]) awaitRoom() {
	if !m.keepsRoom {
		m.keepsRoom = m.st.capacity.awaited.CompareAndSwap(false, true)
	}
	if !m.keepsRoom {
		m.refund()
	}
	m.pause()
}

// visitsPerYield is how many shards a writer searches in vain before it yields: some tens of microseconds' work.
const visitsPerYield = 1024

// pause comes between two searches for room that other writers hold. One that is running soon fills it, and
// in a busy process a yield costs 10 ms or more. So it yields only once the holder seems not to be running.
func (m *mutation[K, V]) pause() {
	m.waits += int32(len(m.st.shards))
	if m.waits >= visitsPerYield {
		m.waits = 0
		runtime.Gosched()
	}
}

// SetMaxEntries changes the MaxEntries that New was given, and evicts down to it. If more than n
// entries may not be evicted, it returns ErrFull and leaves everything as it was.
func (c *Cache[K, V]) SetMaxEntries(n int) error {
	switch {
	case c.cfg.MaxEntries == 0:
		return errors.New("defter: SetMaxEntries needs a cache that was made with MaxEntries")
	case n == Unlimited:
		return c.resize(func(limit *budget.Usage) { limit.Entries = budget.NoLimit })
	case n <= 0:
		return fmt.Errorf("defter: MaxEntries is %d; it must be positive or Unlimited", n)
	}
	return c.resize(func(limit *budget.Usage) { limit.Entries = int64(n) })
}

// SetMaxBytes changes the MaxBytes that New was given, and evicts down to it. If more than n bytes
// may not be evicted, it returns ErrFull and leaves everything as it was.
func (c *Cache[K, V]) SetMaxBytes(n int64) error {
	switch {
	case c.cfg.MaxBytes == 0:
		return errors.New("defter: SetMaxBytes needs a cache that was made with MaxBytes")
	case n <= 0:
		return fmt.Errorf("defter: MaxBytes is %d; it must be positive", n)
	}
	return c.resize(func(limit *budget.Usage) { limit.Bytes = n })
}

func (st *storage[K, V]) resize(edit func(limit *budget.Usage)) error {
	if st.closed.Load() {
		return ErrClosed
	}
	m, c := st.newMutation(), &st.capacity
	defer m.finish()
	c.resizing.Lock()
	defer c.resizing.Unlock()

	before := c.room.Limit.Load()
	limit := before
	edit(&limit)
	m.sweepAll()
	if st.sizer != nil {
		c.shardBytes.Store(st.weighShards())
	}
	if !st.couldFit(protection{}, 0, limit) {
		return ErrFull
	}

	c.setLimit(limit)
	for c.negatives.Overdrawn() || c.room.Overdrawn() {
		evicted := m.evictAnywhere(nil, !c.negatives.Overdrawn())
		m.refund()
		if evicted {
			continue
		}
		if !st.couldFit(protection{}, 0, limit) { // protected entries came in meanwhile
			c.setLimit(before)
			return ErrFull
		}
		m.pause()
	}
	return nil
}
