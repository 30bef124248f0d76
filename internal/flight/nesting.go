package flight

import (
	"slices"

	"github.com/defter/defter/internal/erased"
)

// Encloses reports whether n, or a call whose loader made n and waits for it, is a call of g that loads the key.
//
// The graph cannot tell: once a write has superseded a load, its loader could ask for the same key, and
// get a new call, for ever.
func (g *Group) Encloses(n *Node, keys *erased.Keys, key erased.Key) bool {
	if n == nil || n.call == nil {
		return false
	}
	n.call.beginNesting()
	loading := g.nestingCalls(keys, key)
	if len(loading) == 0 { // which spares a walk through every enclosing call
		return false
	}
	for c := n.call; c != nil && !c.is(ended); c = c.parent.Load() {
		if slices.Contains(loading, c) {
			return true
		}
	}
	return false
}

func (g *Group) nestingCalls(keys *erased.Keys, key erased.Key) (calls []*Call) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, f := range g.nesting[key.Hash] {
		if keys.Equal(f.Key, key) {
			calls = append(calls, f.call)
		}
	}
	return calls
}

// beginNesting notes the flights of a call whose loader asks for a load, until the call ends.
func (c *Call) beginNesting() {
	g := c.group
	g.mu.Lock()
	defer g.mu.Unlock()
	before := c.state.Or(nesting)
	if before&(nesting|ended) != 0 {
		return
	}
	if g.nesting == nil {
		g.nesting = make(map[uint64][]*Flight)
	}
	for f := c.flights; f != nil; f = f.sibling {
		g.nesting[f.Key.Hash] = append(g.nesting[f.Key.Hash], f)
	}
}

func (c *Call) endNesting() {
	g := c.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for f := c.flights; f != nil; f = f.sibling {
		others := slices.DeleteFunc(g.nesting[f.Key.Hash], func(other *Flight) bool { return other == f })
		g.nesting[f.Key.Hash] = others
		if len(others) == 0 {
			delete(g.nesting, f.Key.Hash)
		}
	}
}
