// Package registry is a map for the operations that are under way on a shard's keys. There is seldom
// more than one, and now and then there are thousands.
package registry

import "github.com/defter/defter/internal/erased"

// An Entry is the part of an operation by which a Registry knows it.
type Entry struct {
	Key erased.Key // on the heap; fixed once the entry is added

	owner any    // nil unless it is in a Registry
	next  *Entry // with the same hash
}

// Registered reports whether the entry is in a Registry.
func (e *Entry) Registered() bool { return e.owner != nil }

// Owner returns the operation of an entry that is registered.
func (e *Entry) Owner() any { return e.owner }

// A Registry maps keys to operations. It keeps a lone one out of its map, whose upkeep would be a good
// part of a quick load, and gives its memory back after a burst, which Go's map does not. The zero
// Registry is empty. Its owner's lock guards it and its entries.
type Registry struct {
	len    int32
	grown  bool
	lone   *Entry
	others map[uint64]*Entry // by hash
}

// small is how many keys a map holds without growing.
const small = 8

// Len returns the number of keys.
func (r *Registry) Len() int { return int(r.len) }

// Get returns the operation on the key, or nil.
func (r *Registry) Get(keys *erased.Keys, key erased.Key) any {
	if e := r.Find(keys, key); e != nil {
		return e.owner
	}
	return nil
}

// Find returns the key's entry, or nil.
func (r *Registry) Find(keys *erased.Keys, key erased.Key) *Entry {
	if r.len == 0 {
		return nil
	}
	if r.lone != nil && keys.Equal(r.lone.Key, key) {
		return r.lone
	}
	e := r.others[key.Hash]
	for e != nil && !keys.Equal(e.Key, key) {
		e = e.next
	}
	return e
}

// Add adds an operation whose key is absent, by its entry.
func (r *Registry) Add(e *Entry, operation any) {
	r.len++
	e.owner = operation
	if r.lone == nil {
		r.lone = e
		return
	}
	if r.others == nil {
		r.others = make(map[uint64]*Entry)
	}
	e.next, r.others[e.Key.Hash] = r.others[e.Key.Hash], e
	r.grown = r.grown || len(r.others) > small
}

// Remove does nothing for an entry that is not registered.
func (r *Registry) Remove(e *Entry) {
	if !e.Registered() {
		return
	}
	r.len--
	e.owner = nil
	if r.lone == e {
		r.lone = nil
		return
	}
	first := r.others[e.Key.Hash]
	link := &first
	for *link != e {
		link = &(*link).next
	}
	*link, e.next = e.next, nil
	if first != nil {
		r.others[e.Key.Hash] = first
		return
	}
	delete(r.others, e.Key.Hash)
	if r.grown && len(r.others) == 0 {
		r.others, r.grown = nil, false
	}
}

// All yields every entry. The loop's body may remove the one that it is given.
func (r *Registry) All(yield func(*Entry) bool) {
	if r.lone != nil && !yield(r.lone) {
		return
	}
	for _, next := range r.others {
		for e := next; e != nil; e = next {
			next = e.next
			if !yield(e) {
				return
			}
		}
	}
}
