// Package defter is an in-process cache with a true memory cap.
//
// Make one with [New], and read through it with [Cache.GetOrLoad]. However many callers ask for a
// key, it is loaded once, and a slow load never undoes a later write. Keys that do not exist can be
// remembered without displacing those that do, and TTLs can be spread so that keys stored together
// do not expire together.
//
// Every method is safe for concurrent use. A hit takes no lock and allocates nothing, except that
// the two LRU policies and sliding entries take the lock of one stripe. No function of yours is ever
// called under a lock, so any of them may use the cache.
//
// The cache keeps the values that it is given, not copies. Treat a cached slice, map or pointer as
// read-only.
package defter
