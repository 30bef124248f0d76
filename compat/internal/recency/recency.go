// Package recency is the list that both golang-lru drop-ins are built on: exact LRU order, any size, and any key.
// Its owner holds one lock for every call, so it has no use for the engine's table, whose readers need none and
// take twice the instructions.
package recency

import (
	"hash/maphash"
	"slices"

	"github.com/defter/defter"
)

// List holds entries from the least to the most recently used. Its owner serializes all calls but those of Hash.
type List[K comparable, V any] struct {
	seed     maphash.Seed
	onRemove func(K, V)
	size     int
	entries  []Entry[K, V] // by Ref
	Index    Index
	Stats    defter.Stats // the List counts the evictions, and its owner the rest
}

// An Entry is a key with its value.
type Entry[K comparable, V any] struct {
	Key   K
	Value V
}

// Init makes the list empty, with a positive size. onRemove may be nil. It hears of every entry that leaves, and must
// not call the list.
func (l *List[K, V]) Init(size int, withWrites bool, onRemove func(K, V)) {
	l.seed, l.onRemove, l.size, l.entries = maphash.MakeSeed(), onRemove, size, make([]Entry[K, V], 1)
	l.Index.reset(withWrites)
}

// Hash panics, as a map would, for an interface that holds what cannot be compared.
func (l *List[K, V]) Hash(key K) uint32 { return uint32(maphash.Comparable(l.seed, key)) }

// Find returns the key's entry, or 0. As in golang-lru, a key that is unequal to itself can be stored but not found.
func (l *List[K, V]) Find(key K, hash uint32) Ref {
	r := *l.Index.bucket(hash)
	for r != 0 && (l.Index.nodes[r].hash != hash || l.entries[r].Key != key) {
		r = l.Index.nodes[r].next
	}
	return r
}

// At returns the entry, whose value the caller may change. For 0 it is a zero Entry, which must stay so.
func (l *List[K, V]) At(r Ref) *Entry[K, V] { return &l.entries[r] }

// Insert stores an absent key as the newest, and reports whether that pushed an entry out. In a list resized to
// hold nothing, that is the new one.
func (l *List[K, V]) Insert(key K, hash uint32, value V) (evicted bool) {
	e := Entry[K, V]{key, value}
	if l.Index.Len() < l.size {
		l.Index.add(hash)
		l.entries = append(l.entries, e)
		return false
	}
	if r := l.Index.Uses.Oldest(); r != 0 {
		l.Index.reuse(r, hash)
		e, l.entries[r] = l.entries[r], e
	}
	l.Stats.Evictions++
	l.report(e)
	return true
}

func (l *List[K, V]) report(e Entry[K, V]) {
	if l.onRemove != nil {
		l.onRemove(e.Key, e.Value)
	}
}

// Remove returns the entry that it has removed. For 0 it does nothing.
func (l *List[K, V]) Remove(r Ref) (key K, value V, ok bool) {
	if r == 0 {
		return key, value, false
	}
	e, last := l.entries[r], l.Index.Len()
	l.entries[r] = l.entries[last]
	l.entries[last] = Entry[K, V]{}
	l.entries = l.entries[:last]
	shrank := l.Index.remove(r)
	if shrank {
		l.entries = slices.Clone(l.entries)
	}
	l.report(e)
	return e.Key, e.Value, true
}

// Resize removes the oldest entries that do not fit, and returns by how much their number exceeded size.
func (l *List[K, V]) Resize(size int) int {
	excess := max(l.Index.Len()-size, 0)
	l.size = size
	for l.Index.Len() > max(size, 0) {
		l.Remove(l.Index.Uses.Oldest())
		l.Stats.Evictions++
	}
	return excess
}

// Size returns the size that Init or Resize last gave.
func (l *List[K, V]) Size() int { return l.size }

// Clear removes every entry.
func (l *List[K, V]) Clear() {
	for _, e := range l.entries[1:] {
		l.report(e)
	}
	l.entries = make([]Entry[K, V], 1)
	l.Index.reset(l.Index.Writes != nil)
}

// Keys returns the keys from oldest to newest, never nil.
func (l *List[K, V]) Keys() []K {
	keys := make([]K, 0, l.Index.Len())
	for r := l.Index.Uses.Oldest(); r != 0; r = l.Index.Uses.After(r) {
		keys = append(keys, l.entries[r].Key)
	}
	return keys
}
