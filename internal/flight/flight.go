// Package flight loads each key of a cache once, however many ask. It keeps the loads within a number of slots and
// a timeout, and keeps loaders from waiting for each other. The engine, bytecache and pagecache all load through it.
//
// A Flight is the load of one key. While it is in its shard's Registry, callers who miss the key wait for it. A write
// supersedes it: it leaves the Registry and must store nothing, but still answers those who were waiting. Each of them
// began before the write ended, so the old value is right for them.
//
// A Call is one call of a loader, for one flight or many. Its Group decides when it runs. It moves only forward, and
// may skip any step:
//
//	quick → queued → running → ended → finished
//
// A quick call is trying a quick loader on its caller's goroutine, with no slot. Whoever ends a call
// decides its result, and finishes it once that is ready for the callers who wait.
//
// A call that finds a free slot takes no lock that all calls share, and sets no timer. Slots are counted
// with an atomic. Running calls are listed in lanes, in the order in which they will time out, and one
// alarm serves all the lanes.
//
// A loader that waits for another load is an edge between two Nodes of a graph, which package batch
// shares. A loader reaches its caller's context only through a Loan.
//
// Group.mu is taken before a lane's lock, never after. No lock is taken under the graph's.
package flight

import (
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/registry"
)

// A Flight is embedded in the load of one key. It may store its result for as long as it is Registered, and must
// leave the Registry under the same hold of the lock that stores it. So no caller can miss both.
type Flight struct {
	registry.Entry
	call    *Call
	sibling *Flight // the one that was added to its call before
}

// A Registry has the flights of one shard, whose lock guards it. The zero Registry is empty.
type Registry struct{ flights registry.Registry }

// Len returns the number of flights.
func (r *Registry) Len() int { return r.flights.Len() }

// Get returns the load of the key, or nil.
func (r *Registry) Get(keys *erased.Keys, key erased.Key) any { return r.flights.Get(keys, key) }

// Add registers the flight of a load, whose key has none. The call must not have been attached or submitted.
func (r *Registry) Add(f *Flight, load any, c *Call) {
	f.call, f.sibling, c.flights = c, c.flights, f
	r.flights.Add(&f.Entry, load)
}

// Remove leaves alone a successor that has taken the flight's place.
func (r *Registry) Remove(f *Flight) { r.flights.Remove(&f.Entry) }

// Supersede removes the key's flight, if it has one.
func (r *Registry) Supersede(keys *erased.Keys, key erased.Key) {
	if e := r.flights.Find(keys, key); e != nil {
		r.flights.Remove(e)
	}
}

// SupersedeAll removes every flight.
func (r *Registry) SupersedeAll() {
	for e := range r.flights.All {
		r.flights.Remove(e)
	}
}
