package defter

import (
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/defter/defter/internal/table"
)

// Options apply to one entry.
type Options struct {
	TTL       time.Duration // 0: Config.TTL. Forever: no deadline. Negative: expired at once
	ExpiresAt time.Time     // an exact deadline that never jitters or slides; wins over TTL
	Sliding   bool          // every hit renews the TTL
	Pinned    bool          // never evicted; it still expires, and counts toward the cap
	Tags      []string      // names by which InvalidateTag reaches the entry
}

// An Entry is a value with what the cache knows of it.
type Entry[K comparable, V any] struct {
	Key       K
	Value     V
	ExpiresAt time.Time // zero: never
	Stale     bool      // served past its deadline, within a stale window
}

// A Cause tells OnRemove why a value left.
type Cause int

// The causes. A value that is past its deadline leaves as Expired, whatever removes it.
const (
	Deleted Cause = iota + 1 // Delete, DeleteFunc, InvalidateTag, Clear, Close, a refused Set
	Replaced
	Expired
	Evicted
)

func (c Cause) String() string {
	if c < Deleted || c > Evicted {
		return fmt.Sprintf("Cause(%d)", int(c))
	}
	return [...]string{"Deleted", "Replaced", "Expired", "Evicted"}[c-Deleted]
}

// An entry is a key, a value and a deadline, and never changes. So that what few entries need costs
// the others nothing, it may be the first field of a larger allocation:
//
//   - of a weighed, in a cache that counts bytes;
//   - of an extended, if its Deadline is isExtended.
//
// Reaching the outer struct takes unsafe. The safe way, a pointer in every entry, makes a pair of
// uint64s take 32 bytes instead of 24, and makes the collector scan each one.
type entry[K comparable, V any] = table.Item[K, V]

// isExtended is before every horizon, so the one test that finds a deadline distant also finds that
// a hit has nothing more to do.
const isExtended = -1

type weighed[K comparable, V any] struct {
	entry[K, V]
	bytes int64 // of the entry and all that it points to
}

type extended[K comparable, V any] struct {
	weighed[K, V]
	deadline atomic.Int64  // written under the stripe's lock
	slide    time.Duration // what a hit renews the deadline to; 0: it does not
	tags     *tagLink[K]
	pinned   bool

	// Guarded by the stripe's lock: the entry's place in an ordered policy.
	index int32
	links[extended[K, V]]
}

// extensionOf returns nil for an entry that is not extended.
func extensionOf[K comparable, V any](e *entry[K, V]) *extended[K, V] {
	if e.Deadline != isExtended {
		return nil
	}
	return (*extended[K, V])(unsafe.Pointer(e))
}

// weightOf is only for the entries of a cache that counts bytes.
func weightOf[K comparable, V any](e *entry[K, V]) *int64 {
	return &(*weighed[K, V])(unsafe.Pointer(e)).bytes
}

func deadlineOf[K comparable, V any](e *entry[K, V]) int64 {
	if x := extensionOf(e); x != nil {
		return x.deadline.Load()
	}
	return e.Deadline
}

func tagsOf[K comparable, V any](e *entry[K, V]) *tagLink[K] {
	if x := extensionOf(e); x != nil {
		return x.tags
	}
	return nil
}

// Traits are Options with their defaults applied and their jitter drawn.
type traits struct {
	deadline int64
	slide    time.Duration
	pinned   bool
	tags     []string
}

func traitsOf[K comparable, V any](e *entry[K, V]) traits {
	x := extensionOf(e)
	if x == nil {
		return traits{deadline: e.Deadline}
	}
	return traits{x.deadline.Load(), x.slide, x.pinned, x.tags.names()}
}

// newEntry picks the smallest layout that serves. The payload is the heap that key and value point to.
func (c *Cache[K, V]) newEntry(key K, value V, t *traits, payload int64) *entry[K, V] {
	e := entry[K, V]{Key: key, Value: value, Deadline: t.deadline}
	switch {
	case c.ordered || t.slide != 0 || t.pinned || len(t.tags) > 0:
		x := &extended[K, V]{slide: t.slide, pinned: t.pinned}
		x.entry, x.Deadline = e, isExtended
		x.deadline.Store(t.deadline)
		x.tags = newTagLinks(&x.Key, t.tags)
		x.bytes = payload + c.shellBytes(&x.entry)
		return &x.entry
	case c.scale != nil:
		w := &weighed[K, V]{e, payload + c.scale.weighed}
		return &w.entry
	default:
		return new(e)
	}
}

// export describes an entry to users.
func (c *Cache[K, V]) export(e *entry[K, V]) Entry[K, V] {
	return Entry[K, V]{Key: e.Key, Value: e.Value, ExpiresAt: c.clock.Time(deadlineOf(e))}
}
