// Package counter counts events from many goroutines without making them share a cache line.
package counter

import (
	"runtime"
	"sync/atomic"
	"unsafe"
)

// Kinds is how many kinds of event a Set counts: a cache line's worth.
const Kinds = 8

const (
	linesPerProc = 32
	stackShift   = 11 // a goroutine's stack is at least 2 KiB
	spread       = 0x9e3779b9
)

// A Set is a counter for each kind. The zero Set counts nothing.
type Set struct {
	lines [][Kinds]atomic.Uint64
}

// New returns a Set that takes at most maxBytes, or one cache line.
func New(maxBytes int64) Set {
	return Set{make([][Kinds]atomic.Uint64, max(1, min(linesPerProc*int64(runtime.GOMAXPROCS(0)), maxBytes/(8*Kinds))))}
}

// Add counts one event.
func (s *Set) Add(kind int) {
	// The address of a local variable tells goroutines apart for nothing, and is never turned back
	// into a pointer. BenchmarkAdd compares it with the safe way, a token from a sync.Pool.
	var local byte
	lines := s.lines
	if line := uint64(uint32(uintptr(unsafe.Pointer(&local))>>stackShift)*spread) * uint64(len(lines)) >> 32; line < uint64(len(lines)) {
		lines[line][kind].Add(1)
	}
}

// Sum returns the count of a kind.
func (s *Set) Sum(kind int) (sum uint64) {
	for i := range s.lines {
		sum += s.lines[i][kind].Load()
	}
	return sum
}
