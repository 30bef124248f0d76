package defter

import (
	"flag"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"
)

var (
	seedFlag = flag.Uint64("seed", 1, "the seed of the random tests")
	soakFlag = flag.Duration("soak", 0, "repeat each random test for this long, with fresh seeds")
)

// eachSeed runs a random test once, or under -soak until the time is up or it fails:
//
//	go test -run TestEngine -soak 10m -timeout 0 .
func eachSeed(t *testing.T, test func(t *testing.T, seed uint64)) {
	seed, end := *seedFlag, time.Now().Add(*soakFlag)
	defer func() {
		if t.Failed() {
			t.Logf("to repeat this test, pass -seed %d", seed)
		}
	}()
	if *soakFlag == 0 {
		test(t, seed)
	}
	for time.Now().Before(end) && !t.Failed() {
		seed = rand.Uint64()
		test(t, seed)
	}
}

// oversubscribe runs the rest of the test on more threads than cores, so that the system stops
// goroutines at any instruction, and for long.
func oversubscribe(t *testing.T) {
	was := runtime.GOMAXPROCS(4 * runtime.NumCPU())
	t.Cleanup(func() { runtime.GOMAXPROCS(was) })
}
