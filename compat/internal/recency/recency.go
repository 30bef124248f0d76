// Package recency is the list that both golang-lru drop-ins are built on: exact LRU order, any size, and
// any key. It uses the engine's table and queue directly, since its owner already holds a lock.
package recency

import (
	"hash/maphash"
	"iter"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/table"
)

// List holds entries from the least to the most recently used. Its owner serializes all calls.
type List[K comparable, V any] struct {
	seed     maphash.Seed
	onRemove func(K, V)
	size     int
	queue    table.Queue[Slot[K], V]
	table    table.Table[Slot[K], V]
	stats    defter.Stats

	// The table cannot hold a key that is unequal to itself, such as NaN, where golang-lru stores an
	// entry that no lookup finds. Such a key waits here, and the table holds only its number.
	strays    map[uint64]K
	lastStray uint64
}

// Slot names an entry, even one that its key cannot find.
type Slot[K comparable] struct {
	key   K
	stray uint64
}

// New returns a list of a positive size. onRemove hears of every entry that leaves, but not of a
// value that is overwritten, and must not call the list.
func New[K comparable, V any](size int, onRemove func(K, V)) *List[K, V] {
	l := &List[K, V]{seed: maphash.MakeSeed(), onRemove: onRemove, size: size, strays: map[uint64]K{}}
	l.table.Init(&table.Config[Slot[K], V]{Hash: l.hash, Columns: table.Order.Set()})
	l.queue = l.table.NewQueue()
	return l
}

func (l *List[K, V]) hash(slot Slot[K]) uint64 {
	if slot.stray != 0 {
		return maphash.Comparable(l.seed, slot.stray)
	}
	return maphash.Comparable(l.seed, slot.key)
}

func (l *List[K, V]) find(key K) table.Slot[Slot[K], V] {
	hash := maphash.Comparable(l.seed, key)
	l.table.PrefetchHome(hash)
	return l.table.Find(hash, Slot[K]{key: key})
}

func (l *List[K, V]) keyOf(slot Slot[K]) K {
	if slot.stray != 0 {
		return l.strays[slot.stray]
	}
	return slot.key
}

// remove accepts an entry that was not found.
func (l *List[K, V]) remove(entry table.Slot[Slot[K], V]) bool {
	if !entry.Found() {
		return false
	}
	slot := entry.Key()
	l.onRemove(l.keyOf(slot), entry.Value())
	if slot.stray != 0 {
		delete(l.strays, slot.stray)
	}
	l.queue.Remove(entry)
	l.table.Remove(entry)
	l.table.Trim(entry)
	return true
}

func (l *List[K, V]) evict() {
	l.remove(l.queue.Oldest())
	l.stats.Evictions++
}

// Put stores the entry as the newest, and reports whether that pushed one out. In a list resized to
// hold nothing, the entry pushed out is the new one.
func (l *List[K, V]) Put(key K, value V) (slot Slot[K], evicted bool) {
	slot = Slot[K]{key: key}
	hash := maphash.Comparable(l.seed, key)
	l.table.PrefetchHome(hash)
	if entry := l.table.Find(hash, slot); entry.Found() {
		entry.Overwrite(value, 0)
		l.queue.Renew(entry)
		return slot, false
	}
	if l.size <= 0 {
		l.onRemove(key, value)
		l.stats.Evictions++
		return slot, true
	}

	if same := key; same != key {
		l.lastStray++
		l.strays[l.lastStray] = key
		slot = Slot[K]{stray: l.lastStray}
		hash = l.hash(slot)
	}
	evicted = l.Len() == l.size
	if evicted {
		l.evict()
	}
	l.queue.Push(l.table.Insert(hash, slot, value, 0, table.Unranked))
	return slot, evicted
}

// Get returns the key's value and makes it the newest.
func (l *List[K, V]) Get(key K) (value V, ok bool) {
	entry := l.find(key)
	if !entry.Found() {
		return value, false
	}
	l.queue.Renew(entry)
	return entry.Value(), true
}

// Peek returns the key's value and leaves the order alone.
func (l *List[K, V]) Peek(key K) (value V, ok bool) {
	if entry := l.find(key); entry.Found() {
		return entry.Value(), true
	}
	return value, false
}

// Oldest returns the least recently used entry.
func (l *List[K, V]) Oldest() (key K, value V, ok bool) {
	if entry := l.queue.Oldest(); entry.Found() {
		return l.keyOf(entry.Key()), entry.Value(), true
	}
	return key, value, false
}

// Remove reports whether there was an entry to remove.
func (l *List[K, V]) Remove(key K) bool { return l.remove(l.find(key)) }

// Expire removes the entry for which Put returned slot, and counts it as expired.
func (l *List[K, V]) Expire(slot Slot[K]) {
	l.remove(l.table.Find(l.hash(slot), slot))
	l.stats.Expirations++
}

// RemoveOldest removes and returns the least recently used entry.
func (l *List[K, V]) RemoveOldest() (K, V, bool) {
	key, value, ok := l.Oldest()
	l.remove(l.queue.Oldest())
	return key, value, ok
}

// Resize removes the oldest entries that do not fit, and returns by how much Len exceeded size.
func (l *List[K, V]) Resize(size int) int {
	excess := max(l.Len()-size, 0)
	l.size = size
	for l.Len() > max(size, 0) {
		l.evict()
	}
	return excess
}

// Clear removes every entry.
func (l *List[K, V]) Clear() {
	for entry := range l.table.Clear() {
		l.onRemove(l.keyOf(entry.Key()), entry.Value())
	}
	clear(l.strays)
}

// Len returns the number of entries.
func (l *List[K, V]) Len() int { return l.table.Len() }

// Size returns the size that New or Resize last gave.
func (l *List[K, V]) Size() int { return l.size }

// Count records a lookup. Only the owner knows which calls are lookups, and which entries are live.
func (l *List[K, V]) Count(hit bool) {
	if hit {
		l.stats.Hits++
	} else {
		l.stats.Misses++
	}
}

// Stats returns the counts so far.
func (l *List[K, V]) Stats() defter.Stats {
	stats := l.stats
	stats.Entries = l.Len()
	return stats
}

// Keys returns the keys from oldest to newest, never nil.
func (l *List[K, V]) Keys() []K {
	keys := make([]K, 0, l.Len())
	for entry := range l.queue.All {
		keys = append(keys, l.keyOf(entry.Key()))
	}
	return keys
}

// Values yields the values from oldest to newest.
func (l *List[K, V]) Values() iter.Seq[V] {
	return func(yield func(V) bool) {
		for entry := range l.queue.All {
			if !yield(entry.Value()) {
				return
			}
		}
	}
}
