package outbox

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/defter/defter/internal/observe"
)

// MaxLag is how many writes a Queue admits while one delivery waits: as many as ristretto buffers.
const MaxLag = 32 << 10

// A Queue runs deliveries one at a time and in order, on a goroutine that exists only while there are any.
// Posting never waits, so the poster may hold a lock that they take. The zero value is empty.
type Queue struct {
	busy atomic.Bool // the goroutine exists; written under mu

	mu      sync.Mutex // guards the fields below
	waiting []delivery
	writes  uint64 // admitted while busy
	reached uint64 // the writes of the delivery under way
}

type delivery struct {
	run    func()
	writes uint64 // the queue's, when it was posted
}

// Admit reports whether the deliveries have kept up well enough for another write that may cause more.
func (q *Queue) Admit() bool {
	if !q.busy.Load() || q.countWrite() {
		return true
	}
	runtime.Gosched() // the deliveries may lack only a processor
	return q.countWrite()
}

func (q *Queue) countWrite() (admitted bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.busy.Load() && q.writes-q.reached >= MaxLag {
		return false
	}
	q.writes++
	return true
}

// Post adds a delivery. A panic in it is logged.
func (q *Queue) Post(run func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, delivery{run, q.writes})
	if !q.busy.Load() {
		q.reached = q.writes
		q.busy.Store(true)
		go q.drain()
	}
}

// Wait returns once the deliveries posted so far have ended. A callback cannot wait for itself, so there it
// returns at once.
func (q *Queue) Wait() {
	if !q.busy.Load() || inCallback() {
		return
	}
	done := make(chan struct{})
	q.Post(func() { close(done) })
	<-done
}

func (q *Queue) drain() {
	finished := false
	defer func() {
		if !finished { // a panic, or runtime.Goexit
			go q.drain()
		}
	}()
	defer observe.LogPanic("a callback")
	for run := q.next(); run != nil; run = q.next() {
		callMarked(run)
	}
	finished = true
}

// next returns nil when the goroutine must end.
func (q *Queue) next() (run func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.waiting = nil
		q.busy.Store(false)
		return nil
	}
	first := q.waiting[0]
	q.waiting[0] = delivery{}
	q.waiting, q.reached = q.waiting[1:], first.writes
	return first.run
}
