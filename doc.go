// Package defter is an in-process cache with a true memory cap.
//
// Make one with [New], and read through it with [Cache.GetOrLoad]. However many callers ask for a
// key, it is loaded once, and a slow load never undoes a later write. Keys that do not exist can be
// remembered without displacing those that do, and TTLs can be spread so that keys stored together
// do not expire together.
//
// Every method is safe for concurrent use. A hit allocates nothing and takes no lock, except that
// the two LRU policies and sliding entries take the lock of one shard. No function of yours is ever
// called under a lock, so any of them may use the cache.
//
// The cache does not copy what a value points to. Treat a cached slice, map or pointer as read-only.
package defter

// Where things are. docs/design.md explains the engine, and defines its terms. Calls run down, and never back.
//
//	Floor        Files
//	The API      cache, load, config, entry, stats, errors, and types, which is all that is generic
//	The engine   engine, lookup, singleflight, refresh, update, tags, snapshot, forecast, access
//	The shards   storage, shard, mutation, plain, removal, supersede, attrs, capacity, size, negative,
//	             evict, lru, lfu, ttl
//	internal/    erased, table, reuse, flight, clock, heapsize and the rest
//
// Start with Get and Set in cache.go, and then GetOrLoad in load.go.
