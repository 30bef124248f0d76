// Package memcachetier makes a defter cache the first level (L1) of a fleet, with Memcached behind it as
// the shared level.
//
// A key is loaded once across the fleet, and a slow load never undoes a write on another instance.
// Memcached cannot announce a write, so each instance checks for them in the background, and serves an
// invalidated value for no longer than Config.MaxLag. While a server is down, or instances disagree about
// the list of servers, reads go to L1 and the loader. docs/fleet.md and docs/memcached.md are the manual.
package memcachetier
