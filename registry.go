package defter

import "maps"

// A registry is a map that gives its memory back after a burst, which Go's own does not.
type registry[K comparable, T any] struct {
	all   map[K]T
	grown bool
}

func (r *registry[K, T]) get(key K) (t T) {
	if len(r.all) == 0 {
		return t
	}
	return r.all[key]
}

func (r *registry[K, T]) put(key K, t T) {
	const small = 8
	if r.all == nil {
		r.all = make(map[K]T)
	}
	r.all[key] = t
	r.grown = r.grown || len(r.all) > small
}

func (r *registry[K, T]) remove(key K) {
	if delete(r.all, key); r.grown && len(r.all) == 0 {
		*r = registry[K, T]{}
	}
}

// flights are the loads under way in one stripe. It seldom has two, so one is kept out of the map,
// whose upkeep would be a good part of a quick load.
type flights[K comparable, V any] struct {
	lone   *flight[K, V] // taken only while there are no others, so no key is in both
	others registry[K, *flight[K, V]]
}

func (fs *flights[K, V]) empty() bool { return fs.lone == nil && len(fs.others.all) == 0 }

func (fs *flights[K, V]) isLone(key K) bool { return fs.lone != nil && fs.lone.key == key }

func (fs *flights[K, V]) get(key K) *flight[K, V] {
	if fs.isLone(key) {
		return fs.lone
	}
	return fs.others.get(key)
}

// put replaces any flight of the same key.
func (fs *flights[K, V]) put(f *flight[K, V]) {
	if fs.empty() || fs.isLone(f.key) {
		fs.lone = f
	} else {
		fs.others.put(f.key, f)
	}
}

// remove leaves alone a successor that has taken the flight's place.
func (fs *flights[K, V]) remove(f *flight[K, V]) {
	if fs.lone == f {
		fs.lone = nil
	} else if fs.others.get(f.key) == f {
		fs.others.remove(f.key)
	}
}

// keys lets the loop's body remove flights.
func (fs *flights[K, V]) keys(yield func(K) bool) {
	if fs.lone == nil || yield(fs.lone.key) {
		maps.Keys(fs.others.all)(yield)
	}
}
