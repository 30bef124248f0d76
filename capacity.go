package defter

import (
	"math/bits"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/defter/defter/internal/budget"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

// capacity is the caps of a whole cache, and what counts toward them. Writers change it with no lock.
type capacity struct {
	room      budget.Budget // everything
	negatives budget.Budget // negative entries, which are in room too; beyond its limit they only borrow free room

	// The parts of room that decide whether evicting could help.
	protected         budget.Tally // the entries that may not be evicted
	protectedTagBytes atomic.Int64 // the most that their tags could need
	overhead          atomic.Int64 // the tables and tag indexes of values

	awaited      atomic.Bool // a writer keeps its reservation while it waits for that of others
	shardBits    uint        // fixed by New
	aside        int64       // bytes of room that the forecast takes; fixed by New
	counterBytes int64       // what the lookup counters take; fixed by New
	resizing     sync.Mutex  // held while a cap changes

	// Written under resizing.
	shardBytes  atomic.Int64 // what the shards and counters took for themselves when a cap last changed
	shardCharge atomic.Int64 // the part of that which is in room
}

func (c *capacity) init(limit budget.Usage, shards int) {
	c.setLimit(limit)
	c.shardBits = uint(bits.TrailingZeros(uint(shards)))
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
func (st *storage) weighShards() int64 {
	const (
		values    = 1400 // with a policy and a lane of loads
		negatives = 1100
		tags      = 2000
	)
	var anyNegatives, anyTags int64 // what one shard has, the others soon will
	st.eachShard(func(s *shard) {
		if s.negatives.Load() != nil {
			anyNegatives = negatives
		}
		if s.tags != nil {
			anyTags = tags
		}
	})
	each := int64(reflect.TypeFor[shard]().Size()) + values + anyNegatives + anyTags
	return st.capacity.counterBytes + int64(len(st.shards))*each
}

// fixedBytes returns the part of room that is not for entries.
func (c *capacity) fixedBytes() int64 { return c.aside + c.shardCharge.Load() }

func (c *capacity) setLimit(limit budget.Usage) {
	c.room.Limit.Store(limit)
	charge := c.shardChargeAt(limit.Bytes)
	c.room.Used.Bytes.Add(charge - c.shardCharge.Load())
	c.shardCharge.Store(charge)
	c.negatives.Limit.Store(budget.Usage{Entries: limit.Entries / 10, Bytes: limit.Bytes / 10})
}

// meanWeight returns that of the values, and at least 1. Without any, the units could be as small as bytes, so it
// supposes that the cap is meant for a modest number.
func (c *capacity) meanWeight() int64 {
	const supposedValues = 1 << 16
	values := c.values()
	if values == 0 {
		return max(1, c.room.Limit.Bytes.Load()/supposedValues)
	}
	return max(1, (c.room.Used.Bytes.Load()-c.negatives.Used.Bytes.Load())/values)
}

func (c *capacity) values() int64 {
	return max(0, c.room.Used.Entries.Load()-c.negatives.Used.Entries.Load())
}

// fairShare returns the evictable entries of an average shard.
func (c *capacity) fairShare() int64 {
	return (c.values() - c.protected.Entries.Load()) >> (c.shardBits % 64)
}

// perShard estimates how many entries a shard holds when the cache is full.
func (c *capacity) perShard() int {
	limit := c.room.Limit.Load()
	if limit.Bytes != budget.NoLimit {
		used, fixed := c.room.Used.Load(), c.fixedBytes()
		limit.Entries = min(limit.Entries, (limit.Bytes-fixed)/max(1, (used.Bytes-fixed)/max(1, used.Entries)))
	}
	return c.shareOf(limit.Entries)
}

func (c *capacity) shareOf(entries int64) int {
	const most = 1 << 30
	return int(max(1, min(entries>>(c.shardBits%64), most)))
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

// hasUnprotectedEntry reports whether MaxEntries leaves room for one that may be evicted.
func (c *capacity) hasUnprotectedEntry() bool {
	return c.protected.Entries.Load() < c.room.Limit.Entries.Load()
}

// usageOf returns what an entry counts toward the caps, without its share of the overhead.
func usageOf(slot table.Slot) budget.Usage {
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

func (st *storage) protectionFor(a *attrs) protection {
	return protection{budget.Usage{Entries: 1, Bytes: a.bytes}, st.maxTagBytes(a.tags)}
}

// protectionLocked returns nothing for an evictable entry, or the zero Slot.
func (s *shard) protectionLocked(slot table.Slot) (p protection) {
	if !slot.Found() || slot.Candidate() {
		return p
	}
	p.Usage = usageOf(slot)
	if s.st.countsHeap() {
		p.tagBytes = s.st.maxTagBytes(s.tagsLocked(slot))
	}
	return p
}

func (st *storage) maxTagBytes(names []string) int64 {
	if !st.countsHeap() {
		return 0
	}
	return st.tagConfig.MaxBytes(names)
}

// protectLocked records what a step has added to the shard's protected entries. It takes the net amount, so that
// other writers never see an overwritten entry counted twice.
func (s *shard) protectLocked(added protection) {
	c := &s.st.capacity
	s.protected = s.protected.plus(added)
	c.protected.Add(added.Usage)
	if added.tagBytes != 0 {
		c.protectedTagBytes.Add(added.tagBytes)
	}
}

// bookLocked records what a step has added to the shard's entries, and to its overhead.
func (m *mutation) bookLocked(s *shard, added budget.Usage) {
	m.room.Fill(added)
	if s.st.sizer == nil {
		return
	}
	s.bytes += added.Bytes
	if !s.st.countsHeap() {
		return
	}
	if grown := s.values.Bytes() + s.tags.Bytes() - s.overhead; grown != 0 {
		s.overhead += grown
		m.room.Fill(budget.Usage{Bytes: grown})
		m.st.capacity.overhead.Add(grown)
	}
}

// refund gives back the room that the mutation holds.
func (m *mutation) refund() {
	if !m.room.Empty() || !m.negativeRoom.Empty() || m.keepsRoom {
		m.giveBack()
	}
}

func (m *mutation) giveBack() {
	c := &m.st.capacity
	m.room.Refund(&c.room)
	m.negativeRoom.Refund(&c.negatives)
	if m.keepsRoom {
		m.keepsRoom = false
		c.awaited.Store(false)
	}
}

// reserveLocked gets the room that a value needs, or says what is in the way.
func (m *mutation) reserveLocked(s *shard, ch *change, key erased.Key, old table.Slot) blocker {
	need := budget.Usage{Entries: 1, Bytes: ch.bytes}
	if old.Found() {
		need = budget.Usage{Bytes: ch.bytes - old.Attr(bytesColumn)}
	}
	if n := s.negatives.Load(); n != nil && ch.by != byTouch {
		need = need.Minus(n.usageLocked(key))
	}
	var growth table.Growth
	if s.st.countsHeap() {
		growth = s.values.Growth(key.Hash, !old.Found(), ch.optionalColumns())
		if len(ch.tags) > 0 || old.Found() && isTagged(old) {
			growth.Bytes += s.st.tagConfig.Growth(s.tags, key, ch.tags)
		}
	}

	room := &m.st.capacity.room
	hasEntry := m.room.CoverEntries(room, need.Entries)
	switch {
	case hasEntry && m.room.CoverBytes(room, need.Bytes+growth.Bytes):
		return unblocked
	case !m.fitsLocked(s, ch, old, growth.Bytes-growth.Avoidable):
		return noVictims
	case hasEntry && growth.Avoidable > 0:
		return noPlace
	default:
		return noRoom
	}
}

// fitsLocked decides, before anything is evicted, whether evicting could make room for the value. What other
// writers have stored or reserved plays no part, unless it is protected.
func (m *mutation) fitsLocked(s *shard, ch *change, old table.Slot, growth int64) bool {
	if s.st.sizer == nil {
		return old.Found() || m.st.capacity.hasUnprotectedEntry()
	}
	added := s.st.protectionFor(&ch.attrs).minus(s.protectionLocked(old)) // the new value cannot make way for itself
	return m.st.couldFit(added, growth, m.st.capacity.room.Limit.Load())
}

// couldFit reports whether the cache would be within a limit after evicting all that may be evicted, with
// some more that is protected, and the growth in overhead that this causes.
func (st *storage) couldFit(added protection, growth int64, limit budget.Usage) bool {
	c := &st.capacity
	stays := c.protected.Load().Plus(added.Usage)
	if st.countsHeap() {
		// The tables shrink as they empty, so only part of today's overhead need stay.
		shrunk := stays.Entries*st.shards[0].values.MaxEntryBytes() + c.protectedTagBytes.Load() + added.tagBytes
		stays.Bytes += c.aside + c.shardChargeAt(limit.Bytes) + min(shrunk, c.overhead.Load()+growth)
	}
	return stays.Within(limit)
}

// tooLarge reports whether the value would not fit in an empty cache.
func (st *storage) tooLarge(a *attrs) bool {
	alone := a.bytes
	if st.countsHeap() {
		alone += st.capacity.fixedBytes() + st.shards[0].values.MaxEntryBytes() + st.maxTagBytes(a.tags)
	}
	return st.sizer != nil && alone > st.capacity.room.Limit.Bytes.Load()
}

// awaitRoom is for a writer that has found nothing to evict, because the room is in the reservations of
// others. One such writer keeps what it has, and the rest give way, so one of them always gets through.
func (m *mutation) awaitRoom() {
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
func (m *mutation) pause() {
	m.waits += int32(len(m.st.shards))
	if m.waits >= visitsPerYield {
		m.waits = 0
		runtime.Gosched()
	}
}

func (st *storage) resize(edit func(limit *budget.Usage)) error {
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
	if st.countsHeap() {
		c.shardBytes.Store(st.weighShards())
	}
	if !st.couldFit(protection{}, 0, limit) {
		return ErrFull
	}

	c.setLimit(limit)
	for c.room.Overdrawn() {
		evicted := m.evictAnywhere(erased.Key{})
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
