// Package prefetch asks the processor for memory that is about to be needed, so that the wait for it overlaps
// other work. A load would not do: taking a lock or reading the clock waits for all the loads before it.
//
// These are hints. They touch nothing, so any address is safe, and they are no data race. They do nothing
// where there is no assembly for them, or with the build tag purego.
package prefetch

import "unsafe"

// ForWrite asks for the cache line of what p points to.
func ForWrite[T any](p *T) { forWrite(uintptr(unsafe.Pointer(p))) }

// ForWriteBoth is ForWrite twice, for the cost of one call.
func ForWriteBoth[T, U any](p *T, q *U) {
	forWriteBoth(uintptr(unsafe.Pointer(p)), uintptr(unsafe.Pointer(q)))
}

// ForRead asks for every cache line of b.
func ForRead(b []byte) { forRead(uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b))) }
