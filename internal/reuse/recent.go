package reuse

import "github.com/defter/defter/internal/table"

// recent is a stack of the last few newcomers that were never weighed against a sample, because the key
// after them needed no eviction. Where sizes vary that is common. They are still the likeliest victims, and
// the cheapest to remove, being in the processor's cache.
type recent struct {
	refs [8]table.Ref // a ring, in which the latest take the place of the earliest
	top  uint8
}

func (r *recent) push(ref table.Ref) {
	r.top++
	r.refs[int(r.top)%len(r.refs)] = ref
}

// pop returns the zero Ref if the stack is empty.
func (r *recent) pop() table.Ref {
	top := &r.refs[int(r.top)%len(r.refs)]
	ref := *top
	*top = 0
	r.top--
	return ref
}
