// Package redistier makes a defter cache the first level (L1) of a fleet, with Redis or Valkey behind
// it as the shared level and the carrier of invalidations.
//
// A key is loaded once across the fleet, a slow load never undoes a write on another instance, and an
// instance that may have missed an invalidation drops what it holds. While Redis is down, reads go to
// L1 and the loader. docs/fleet.md has the protocol and its limits.
package redistier

// Two rules keep the fleet coherent, one for each level.
//
// In Redis, everything that lets a value in is a token that must still be there: a lease for its key,
// a guard for its part of the namespace, one for each tag. To invalidate is to delete a token, and no
// token is ever issued twice. So a key that Redis evicts or loses can only cause a miss.
//
// In L1, every write is announced after Redis has forgotten the old value. The announcement deletes the
// entry and supersedes any load under way, and a load that begins later cannot find the old value.
// Announcements are numbered, so an instance knows when it has missed one.
