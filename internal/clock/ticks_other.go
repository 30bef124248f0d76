//go:build !((amd64 || arm64) && gc && !purego)

package clock

// Without a counter no reading is recent, and so every hit reads the clock.

func ticks() uint64       { return 0 }
func recentTicks() uint64 { return 0 }
