//go:build unix && !linux

package offheap

import "math"

// unused knows of no limit, so only the trial in Map finds one.
func unused() int64 { return math.MaxInt64 }
