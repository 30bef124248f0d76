// Package registry is a map for the operations that are under way on a shard's keys. There is seldom
// more than one, and now and then there are thousands.
package registry

// A Registry maps keys to pointers. It keeps a lone one out of its map, whose upkeep would be a good
// part of a quick load, and gives its memory back after a burst, which Go's map does not. The zero
// Registry is empty.
type Registry[K comparable, T any] struct {
	len     int
	lone    *T // taken only while there are no others, so no key is in both
	loneKey *K
	others  map[K]*T
	grown   bool
}

// small is how many keys a map holds without growing.
const small = 8

// Len returns the number of keys.
func (r *Registry[K, T]) Len() int { return r.len }

func (r *Registry[K, T]) isLone(key K) bool { return r.lone != nil && *r.loneKey == key }

// Get returns nil for a key that is absent.
func (r *Registry[K, T]) Get(key K) *T {
	switch {
	case r.len == 0:
		return nil
	case r.isLone(key):
		return r.lone
	default:
		return r.others[key]
	}
}

// Add adds a key that is absent. It is given by a pointer into t, so that the size of a Registry does not
// depend on its type.
func (r *Registry[K, T]) Add(key *K, t *T) {
	r.len++
	if r.len == 1 {
		r.loneKey, r.lone = key, t
		return
	}
	if r.others == nil {
		r.others = make(map[K]*T)
	}
	r.others[*key] = t
	r.grown = r.grown || len(r.others) > small
}

// Remove removes a key that is present.
func (r *Registry[K, T]) Remove(key K) {
	r.len--
	if r.isLone(key) {
		r.loneKey, r.lone = nil, nil
		return
	}
	delete(r.others, key)
	if r.grown && len(r.others) == 0 {
		r.others, r.grown = nil, false
	}
}

// All yields every key with its pointer. The loop's body may remove the key that it is given.
func (r *Registry[K, T]) All(yield func(K, *T) bool) {
	if r.lone != nil && !yield(*r.loneKey, r.lone) {
		return
	}
	for key, t := range r.others {
		if !yield(key, t) {
			return
		}
	}
}
