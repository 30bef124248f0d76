package batch

import "github.com/defter/defter/internal/flight"

// slots limit calls of a loader. In the graph of waits, a batch that has no slot waits for the slots, and
// they wait for each call that has one.
type slots struct {
	node  flight.Node
	taken chan struct{}
}

func newSlots(n int) *slots { return &slots{taken: make(chan struct{}, n)} }

// take waits for a slot. It returns false if the batch's callers have left, or if a loader asked for
// the batch and a call that has a slot is waiting for it.
func (s *slots) take(b *batch) (ok bool) {
	select {
	case s.taken <- struct{}{}:
		return true
	default:
	}
	cycle := make(chan struct{})
	wait, _ := b.node.Await(&s.node, func(any) bool { // if this does not give way, the batch's callers do
		if b.queue.outer != nil {
			close(cycle)
		}
		return b.queue.outer != nil
	})
	defer wait.End()
	select {
	case s.taken <- struct{}{}:
		return true
	case <-cycle:
	case <-b.ctx.Done():
	}
	return false
}

// takeSlot returns when the batch may call its loader, or has no callers left.
func (b *batch) takeSlot() (release func()) {
	for _, s := range b.queue.slots {
		ok := s.take(b)
		if ok {
			held, _ := s.node.Await(&b.node, nil) // the batch waits for nothing yet
			return func() {
				held.End()
				<-s.taken
			}
		}
	}
	return func() {}
}
