package defter

// A change is what a caller wants done to one key. It is built with no lock held, since building it
// may run user code, and then handed to mutation.apply.
type change[K comparable, V any] struct {
	key  K
	hash uint64
	by   origin

	// What to do. With none of these, the change only supersedes what its origin does.
	value        *entry[K, V] // store this
	erase        bool         // remove the key's value
	absence      *absence[K]  // remember this
	keepDeadline bool         // value takes over the deadline of a live entry, which may have slid

	// When to do it.
	only  condition
	seen  *entry[K, V]
	claim *claim // if set, only while the claim stands

	freeRoomOnly bool // try evicts nothing for it

	// What came of it.
	applied bool  // its conditions held
	wasLive bool  // and the key had a live value
	err     error // ErrClosed, or why the value was refused
}

// An origin decides what a change supersedes.
type origin uint8

const (
	byWrite origin = iota // the key's load and its save
	bySave                // the key's load
	byLoad                // the key's load, which is the one that made the change
	byTouch               // nothing; the value stays, so OnRemove does not run
)

type condition uint8

const (
	always condition = iota
	ifLive           // the key's live entry is change.seen, or nil if that is
	ifHeld           // the same, for the entry whether live or not
)

// store makes ch store the value. It may run user code.
func (c *Cache[K, V]) store(ch *change[K, V], value V, t *traits) {
	ch.value = c.newEntry(ch.key, value, t, 0)
	if c.scale != nil {
		if err := c.weigh(ch.value); err != nil {
			ch.refuse(err)
		}
	}
}

// refuse turns a change that cannot be stored into one that removes the value it has outdated.
func (ch *change[K, V]) refuse(err error) {
	ch.value, ch.erase, ch.err = nil, true, err
}

// tags returns the tags of what the change stores.
func (ch *change[K, V]) tags() *tagLink[K] {
	switch {
	case ch.value != nil:
		return tagsOf(ch.value)
	case ch.absence != nil:
		return ch.absence.Value.tags
	}
	return nil
}
