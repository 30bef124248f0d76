package offheap

import (
	"fmt"
	"math"
	"os"
	"syscall"
)

// unused returns the bytes that the process may still map under ulimit -v and -d. It works them out, because a trial
// mapping would take them from the Go runtime for an instant.
func unused() int64 {
	addressLimit, dataLimit := limitOn(syscall.RLIMIT_AS), limitOn(syscall.RLIMIT_DATA)
	if min(addressLimit, dataLimit) == math.MaxInt64 {
		return math.MaxInt64
	}
	var addresses, data, other int64 // in pages; 0 where there is no /proc
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &addresses, &other, &other, &other, &other, &data)
	page := int64(os.Getpagesize())
	return min(addressLimit-addresses*page, dataLimit-data*page)
}

func limitOn(resource int) int64 {
	limit := syscall.Rlimit{Cur: math.MaxInt64}
	_ = syscall.Getrlimit(resource, &limit) // it fails only for an unknown resource
	return int64(min(limit.Cur, math.MaxInt64))
}
