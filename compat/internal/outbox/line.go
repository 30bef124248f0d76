package outbox

import (
	"runtime"
	"slices"
	"sync"
)

// A line runs deliveries one at a time, each on the goroutine that caused it, which waits for its turn.
// A callback that causes one cannot wait for itself, so it leaves the delivery to whoever has the turn.
type line struct {
	mu      sync.Mutex      // guards the fields below
	busy    bool            // someone has the turn
	waiting []chan struct{} // each is closed to pass the turn on
	left    []func()        // deliveries that callbacks have caused
}

// now is a turn that needs no waiting for.
var now = func() chan struct{} {
	turn := make(chan struct{})
	close(turn)
	return turn
}()

// join returns a channel that is closed when the caller must call run, or nil if it has nothing to do.
// With a nil delivery the caller only waits for those before it.
func (l *line) join(deliver func()) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !l.busy && deliver == nil:
		return nil
	case !l.busy:
		l.busy = true
		return now
	case inCallback():
		if deliver != nil {
			l.left = append(l.left, deliver)
		}
		return nil
	}
	turn := make(chan struct{})
	l.waiting = append(l.waiting, turn)
	return turn
}

// run makes a delivery, then those that callbacks have left, and passes the turn on. A panic in one
// stops none of the others.
func (l *line) run(deliver func()) {
	finished := false
	defer func() {
		if !finished {
			l.run(nil)
		}
	}()
	if deliver == nil {
		deliver = l.next()
	}
	for ; deliver != nil; deliver = l.next() {
		callMarked(deliver)
	}
	finished = true
}

// next returns a delivery that was left. If there is none, it passes the turn on.
func (l *line) next() (deliver func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case len(l.left) > 0:
		deliver, l.left[0] = l.left[0], nil
		l.left = l.left[1:]
	case len(l.waiting) > 0:
		close(l.waiting[0])
		l.waiting = l.waiting[1:]
	default:
		l.busy = false
	}
	return deliver
}

// callMarked leaves mark on the stack while fn runs. A callback is given no context, so the stack is the
// only thing that tells its calls from those of other goroutines.
//
//go:noinline
func callMarked(fn func()) { fn() }

var mark = func() uintptr {
	var pc [1]uintptr
	callMarked(func() { runtime.Callers(2, pc[:]) })
	return pc[0]
}()

// inCallback reports whether this goroutine is in a delivery. That of another line counts, so that two
// caches whose callbacks use each other cannot deadlock.
func inCallback() bool {
	for pcs := make([]uintptr, 32); ; pcs = make([]uintptr, 4*len(pcs)) {
		if n := runtime.Callers(0, pcs); n < len(pcs) {
			return slices.Contains(pcs[:n], mark)
		}
	}
}
