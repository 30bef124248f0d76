// Package race tells tests whether the race detector is on.
package race

import "testing"

// Skip is for a long simulation on one goroutine, which has no races, and which the detector makes slow.
func Skip(t testing.TB) {
	t.Helper()
	if Enabled {
		t.Skip("one goroutine has no races, and the detector makes it slow")
	}
}
