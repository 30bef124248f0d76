package flight

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/defter/defter/internal/list"
)

// graph guards the record of who waits for whom. There is one for the process, since loaders use other
// caches and Batchers. A load that no loader asked for never takes the lock.
var graph struct {
	sync.Mutex
	searches uint64
}

// A Node is something that waits and is waited for: a call, or a call or the slots of a Batcher. The graph
// of nodes never has a cycle. The zero Node is ready for use.
type Node struct {
	// Batch is the call of a Batcher that the node is, or that made the call through any chain of
	// loaders. It is set before the node is used.
	Batch any

	call      *Call // that it is, or nil
	state     atomic.Uint32
	bulkError atomic.Pointer[error]

	// Guarded by graph.
	waits   list.List[Wait, *Wait] // its own
	awaited int                    // by how many
	search  uint64                 // the last to visit it
}

func (n *Node) is(bits uint32) bool { return n.state.Load()&bits != 0 }

// nodeKey is the context key of the innermost node.
type nodeKey struct{}

// NodeOf returns the node whose loader was given ctx, if it is still under way.
func NodeOf(ctx context.Context) *Node {
	n, _ := ctx.Value(nodeKey{}).(*Node)
	if n == nil || n.is(ended) {
		return nil
	}
	return n
}

// WithNode returns the context for the node's loader.
func WithNode(ctx context.Context, n *Node) context.Context {
	return context.WithValue(ctx, nodeKey{}, n)
}

// Retire ends a node that is not a call.
func (n *Node) Retire() { n.state.Or(ended) }

// A Wait is an edge of the graph.
type Wait struct {
	from, to *Node
	giveWay  func(batch any) bool

	// Guarded by graph.
	linked bool
	list.Links[Wait]
}

// Await notes that n waits for the other node, until the Wait is ended. It returns false if they would
// wait for each other. A nil n is a caller who is no loader, and gets a nil Wait.
//
// A waiter that has another way to its goal passes giveWay. If the wait is ever part of a cycle, that is
// called with the Batch that it holds up most directly. It returns true to promise that the waiter
// stops waiting. It runs under the graph's lock, so it must not block.
func (n *Node) Await(other *Node, giveWay func(batch any) bool) (w *Wait, ok bool) {
	if n == nil {
		return nil, true
	}
	w = &Wait{from: n, to: other, giveWay: giveWay}
	ok = w.add()
	if !ok {
		return nil, false
	}
	// A quick loader holds no slot. Any other may hold the last one, or hold up a loader that does.
	if other.call != nil && (!n.is(quick) || n.is(exempt)) {
		other.call.makeExempt()
	}
	return w, true
}

func (w *Wait) add() (ok bool) {
	graph.Lock()
	defer graph.Unlock()
	for cycle := w.cycleLocked(); cycle != nil; cycle = w.cycleLocked() {
		broken := breakCycle(cycle)
		switch broken {
		case nil:
			return false
		case w:
			return true
		}
		broken.endLocked()
	}
	w.linked = true
	w.from.waits.Push(w)
	w.to.awaited++
	return true
}

// cycleLocked returns the cycle that w would close, or nil. Each wait in it holds up the next.
func (w *Wait) cycleLocked() []*Wait {
	if w.from.awaited == 0 && w.from != w.to {
		return nil
	}
	graph.searches++
	return w.pathLocked(w.from)
}

// pathLocked returns the waits that lead through w to the goal, with w last, or nil.
func (w *Wait) pathLocked(goal *Node) []*Wait {
	n := w.to
	if n.is(ended) || n.search == graph.searches {
		return nil
	}
	if n == goal {
		return []*Wait{w}
	}
	n.search = graph.searches
	for next := range n.waits.All {
		if path := next.pathLocked(goal); path != nil {
			return append(path, w)
		}
	}
	return nil
}

// breakCycle returns the wait that has given way, or nil if none will.
func breakCycle(cycle []*Wait) *Wait {
	isBatch := func(w *Wait) bool { return w.from.call == nil && w.from.Batch != nil }
	first := slices.IndexFunc(cycle, isBatch)
	if first < 0 {
		return nil
	}
	var heldUp any
	for _, w := range slices.Backward(slices.Concat(cycle[first+1:], cycle[:first+1])) {
		if isBatch(w) {
			heldUp = w.from.Batch
		}
		if w.giveWay != nil && w.giveWay(heldUp) {
			return w
		}
	}
	return nil
}

// End may be called more than once, and on a nil Wait.
func (w *Wait) End() {
	if w == nil {
		return
	}
	graph.Lock()
	defer graph.Unlock()
	w.endLocked()
}

func (w *Wait) endLocked() {
	if w.linked {
		w.linked = false
		w.from.waits.Remove(w)
		w.to.awaited--
	}
}

// awaitedCalls returns the calls that n waits for.
func (n *Node) awaitedCalls() []*Call {
	graph.Lock()
	defer graph.Unlock()
	var calls []*Call
	for w := range n.waits.All {
		if w.to.call != nil {
			calls = append(calls, w.to.call)
		}
	}
	return calls
}
