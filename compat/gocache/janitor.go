package cache

import (
	"time"
	"weak"
)

// janitor is a chain of timers, so there is no goroutine to stop. It refers to the cache weakly, and
// the chain ends once the cache has been collected.
type janitor struct {
	cache    weak.Pointer[store]
	started  time.Time
	interval time.Duration
}

func startJanitor(c *store, interval time.Duration) {
	janitor{weak.Make(c), time.Now(), interval}.schedule()
}

// schedule keeps to multiples of the interval, however long the last round took.
func (j janitor) schedule() {
	time.AfterFunc(j.interval-time.Since(j.started)%j.interval, func() {
		if c := j.cache.Value(); c != nil {
			c.DeleteExpired()
			j.schedule()
		}
	})
}
