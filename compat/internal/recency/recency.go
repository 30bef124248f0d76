// Package recency is the list that both golang-lru drop-ins are built on: exact LRU order, any size, and
// any key. It uses the engine's table and queue directly, since its owner already holds a lock.
package recency

import (
	"iter"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

// List holds entries from the least to the most recently used. Its owner serializes all calls.
type List[K comparable, V any] struct {
	keys     *erased.Keys
	onRemove func(K, V)
	size     int
	queue    table.Queue
	table    table.Table
	stats    defter.Stats
}

// For a key that is unequal to itself, such as NaN, golang-lru stores an entry that no lookup finds. Its hash is
// drawn at random each time, so the entry keeps the first in this column.
const strayColumn = table.Order + 1

func hashOf(entry table.Slot) uint64 {
	if stray := entry.Attr(strayColumn); stray != 0 {
		return uint64(stray)
	}
	return entry.KeyHash()
}

// Slot names an entry, even one that its key cannot find.
type Slot[K comparable] struct {
	key   K
	stray int64
}

// New returns a list of a positive size. onRemove hears of every entry that leaves, but not of a
// value that is overwritten, and must not call the list.
func New[K comparable, V any](size int, onRemove func(K, V)) *List[K, V] {
	l := &List[K, V]{keys: erased.KeysOf[K](), onRemove: onRemove, size: size}
	l.table.Init((&table.Config{Keys: l.keys, Values: erased.TypeOf[V](), Hash: hashOf, Columns: table.Order.Set()}).Init())
	l.queue = l.table.NewQueue()
	return l
}

func (l *List[K, V]) find(key K) table.Slot {
	k := l.keys.Key(erased.ToLookup(&erased.Var[K]{V: key}))
	l.table.PrefetchHome(k.Hash, nil)
	return l.table.Find(k)
}

func keyOf[K comparable](entry table.Slot) K {
	var key erased.Var[K]
	entry.CopyKey(erased.To(&key))
	return key.V
}

func valueOf[V any](entry table.Slot) V { return *erased.At[V](entry.Value()) }

// remove accepts an entry that was not found.
func (l *List[K, V]) remove(entry table.Slot) bool {
	if !entry.Found() {
		return false
	}
	l.onRemove(keyOf[K](entry), valueOf[V](entry))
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
	k, v := l.keys.Key(erased.To(&erased.Var[K]{V: key})), erased.To(&erased.Var[V]{V: value})
	l.table.PrefetchHome(k.Hash, nil)
	if entry := l.table.Find(k); entry.Found() {
		entry.Overwrite(v, 0)
		l.queue.Renew(entry)
		return slot, false
	}
	if l.size <= 0 {
		l.onRemove(key, value)
		l.stats.Evictions++
		return slot, true
	}

	if !l.keys.Valid(k.Ptr) {
		k.Hash |= 1
		slot.stray = int64(k.Hash)
	}
	evicted = l.Len() == l.size
	if evicted {
		l.evict()
	}
	entry := l.table.Insert(k, v, 0, table.Unranked)
	l.table.SetAttr(entry, strayColumn, slot.stray)
	l.queue.Push(entry)
	return slot, evicted
}

// Get returns the key's value and makes it the newest.
func (l *List[K, V]) Get(key K) (value V, ok bool) {
	entry := l.find(key)
	if !entry.Found() {
		return value, false
	}
	l.queue.Renew(entry)
	return valueOf[V](entry), true
}

// Peek returns the key's value and leaves the order alone.
func (l *List[K, V]) Peek(key K) (value V, ok bool) {
	if entry := l.find(key); entry.Found() {
		return valueOf[V](entry), true
	}
	return value, false
}

// Oldest returns the least recently used entry.
func (l *List[K, V]) Oldest() (key K, value V, ok bool) {
	if entry := l.queue.Oldest(); entry.Found() {
		return keyOf[K](entry), valueOf[V](entry), true
	}
	return key, value, false
}

// Remove reports whether there was an entry to remove.
func (l *List[K, V]) Remove(key K) bool { return l.remove(l.find(key)) }

// Expire removes the entry for which Put returned slot, and counts it as expired.
func (l *List[K, V]) Expire(slot Slot[K]) {
	if slot.stray == 0 {
		l.remove(l.find(slot.key))
	} else {
		l.remove(l.table.FindFunc(uint64(slot.stray), func(entry table.Slot) bool { return entry.Attr(strayColumn) == slot.stray }))
	}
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
		l.onRemove(keyOf[K](entry), valueOf[V](entry))
	}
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
		keys = append(keys, keyOf[K](entry))
	}
	return keys
}

// Values yields the values from oldest to newest.
func (l *List[K, V]) Values() iter.Seq[V] {
	return func(yield func(V) bool) {
		for entry := range l.queue.All {
			if !yield(valueOf[V](entry)) {
				return
			}
		}
	}
}
