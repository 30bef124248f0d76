package spin

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Some holds yield, so that waiters run out of tries.
func TestOneHolderAtATime(t *testing.T) {
	const goroutines, holds = 16, 2000
	var m Mutex
	var all sync.WaitGroup
	count := 0
	for range goroutines {
		all.Go(func() {
			for i := range holds {
				m.Lock()
				seen := count
				if i%100 == 0 {
					runtime.Gosched()
				}
				count = seen + 1
				m.Unlock()
			}
		})
	}
	all.Wait()
	assert.Equal(t, goroutines*holds, count)
	assert.False(t, m.awaited.Load(), "no later waiter would be the first")
}
