package defter

// A forecast follows a sample of the traffic. Its methods are called on a forecast that is not nil.
type forecast struct{}

// newForecast returns nil for a cache that keeps none.
func (st *storage[K, V]) newForecast() *forecast { return nil }

// lookedUp is told of each lookup that counts in Stats, or would but for DisableStats. No lock is held.
func (f *forecast) lookedUp(hash uint64, hit bool) {}

// stored and deleted are told of each write, under its shard's lock.
func (f *forecast) stored(hash uint64, a *attrs) {}
func (f *forecast) deleted(hash uint64)          {}

// cleared is told of Clear. No lock is held.
func (f *forecast) cleared() {}
