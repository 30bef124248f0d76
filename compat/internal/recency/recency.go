// Package recency presents the engine as the list that both golang-lru drop-ins are built on: exact
// LRU order, any size, and any key.
package recency

import (
	"errors"
	"iter"

	"github.com/defter/defter"
)

// List holds entries from the least to the most recently used. Its owner serializes all calls.
type List[K comparable, V any] struct {
	engine   *defter.Cache[Slot[K], V]
	onRemove func(K, V)
	size     int
	stats    defter.Stats

	// The engine refuses a key that is unequal to itself, such as NaN, where golang-lru stores an
	// entry that no lookup finds. Such a key waits here, and the engine holds only its number.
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
	l := &List[K, V]{onRemove: onRemove, size: size, strays: map[uint64]K{}}
	engine, err := defter.New(defter.Config[Slot[K], V]{
		MaxEntries:   size,
		Policy:       defter.LRU,
		Shards:       1,
		DisableStats: true, // see Count
		OnRemove:     l.removed,
	})
	must(err)
	l.engine = engine
	return l
}

// must is for engine calls that cannot fail on an open cache with a positive cap and no pins.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func (l *List[K, V]) removed(slot Slot[K], value V, cause defter.Cause) {
	if cause == defter.Replaced {
		return
	}
	if cause == defter.Evicted {
		l.stats.Evictions++
	}
	l.onRemove(l.keyOf(slot), value)
	if slot.stray != 0 {
		delete(l.strays, slot.stray)
	}
}

func (l *List[K, V]) keyOf(slot Slot[K]) K {
	if slot.stray != 0 {
		return l.strays[slot.stray]
	}
	return slot.key
}

// Put stores the entry as the newest, and reports whether that pushed one out. In a list resized to
// hold nothing, the entry pushed out is the new one.
func (l *List[K, V]) Put(key K, value V) (slot Slot[K], evicted bool) {
	slot = Slot[K]{key: key}
	if l.size <= 0 {
		l.removed(slot, value, defter.Evicted)
		return slot, true
	}
	before := l.stats.Evictions
	err := l.engine.Set(slot, value)
	if errors.Is(err, defter.ErrInvalidKey) {
		l.lastStray++
		l.strays[l.lastStray] = key
		slot = Slot[K]{stray: l.lastStray}
		err = l.engine.Set(slot, value)
	}
	must(err)
	return slot, l.stats.Evictions != before
}

// Get returns the key's value and makes it the newest.
func (l *List[K, V]) Get(key K) (V, bool) { return l.engine.Get(Slot[K]{key: key}) }

// Peek returns the key's value and leaves the order alone.
func (l *List[K, V]) Peek(key K) (V, bool) {
	entry, ok := l.engine.Peek(Slot[K]{key: key})
	return entry.Value, ok
}

// Oldest returns the least recently used entry.
func (l *List[K, V]) Oldest() (K, V, bool) {
	entry, ok := l.engine.Oldest()
	return l.keyOf(entry.Key), entry.Value, ok
}

// Remove reports whether there was an entry to remove.
func (l *List[K, V]) Remove(key K) bool { return l.engine.Delete(Slot[K]{key: key}) }

// Expire removes the entry for which Put returned slot, and counts it as expired.
func (l *List[K, V]) Expire(slot Slot[K]) {
	l.engine.Delete(slot)
	l.stats.Expirations++
}

// RemoveOldest removes and returns the least recently used entry.
func (l *List[K, V]) RemoveOldest() (K, V, bool) {
	entry, ok := l.engine.Oldest()
	key := l.keyOf(entry.Key)
	if ok {
		l.engine.Delete(entry.Key)
	}
	return key, entry.Value, ok
}

// Resize removes the oldest entries that do not fit, and returns by how much Len exceeded size.
func (l *List[K, V]) Resize(size int) int {
	excess := max(l.Len()-size, 0)
	l.size = size
	must(l.engine.SetMaxEntries(max(size, 1)))
	if size <= 0 && l.Len() > 0 {
		l.RemoveOldest()
		l.stats.Evictions++
	}
	return excess
}

// Clear removes every entry.
func (l *List[K, V]) Clear() { l.engine.Clear() }

// Len returns the number of entries.
func (l *List[K, V]) Len() int { return l.engine.Len() }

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
	for slot := range l.engine.All() {
		keys = append(keys, l.keyOf(slot))
	}
	return keys
}

// Values yields the values from oldest to newest.
func (l *List[K, V]) Values() iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, value := range l.engine.All() {
			if !yield(value) {
				return
			}
		}
	}
}
