// Package redistier makes a defter cache the first level (L1) of a fleet, with Redis or Valkey behind
// it as the shared level and the carrier of invalidations.
//
// A key is loaded once across the fleet, a slow load never undoes a write on another instance, and an
// instance that may have missed an invalidation drops what it holds. While Redis is down, reads go to
// L1 and the loader. docs/fleet.md is the manual.
package redistier
