//go:build (amd64 || arm64) && gc && !purego

package clock

// ticks reads the processor's counter.
func ticks() uint64

// recentTicks returns a number of ticks that pass in about a millisecond or less.
func recentTicks() uint64
