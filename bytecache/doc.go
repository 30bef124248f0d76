// Package bytecache is a cache for keys and values that are bytes. It copies them in and out of memory that
// lies outside the Go heap, so the collector does no more work for gigabytes than for an empty cache.
// Eviction is defter's adaptive policy.
//
//	cache, err := bytecache.New(bytecache.Config{MaxBytes: 4 << 30, TTL: time.Hour})
//	...
//	err = cache.Set(key, value)
//	buf, ok := cache.Get(buf[:0], key)
//
// Fields, errors and methods mean what they do in package defter. docs/bytecache.md says when to choose
// which.
//
// # Where things are
//
//   - cache.go, config.go and stats.go are the API.
//   - shard.go is a part of the cache with one lock: an index, which is an internal/table, and the
//     records, which are in an internal/arena.
//   - store.go is the one path by which entries change, and evict.go makes room for it.
//   - sweep.go removes what has expired, and gives unused memory back.
//   - shortage.go is for when the system refuses memory.
//   - load.go joins that path to internal/flight, and negative.go remembers the keys that were not found.
package bytecache
