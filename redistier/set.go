package redistier

import (
	"cmp"
	"context"
	"errors"

	"github.com/defter/defter"
)

// errOvertaken keeps out of L1 the value of a Set that another write came after.
var errOvertaken = errors.New("overtaken")

// Set stores the value in Redis and in L1, and removes the old one from the other instances.
//
// A value that cannot be encoded, or exceeds MaxRecordBytes (defter.ErrTooLarge), is refused and the
// key deleted, since its old value is outdated. If Redis cannot be reached, the value stays in L1 and
// a Delete is retried for the others; see Delete. If ctx ends first, the key may be deleted here too.
//
// Options.Sliding has no effect in a tier, and no life is longer than a year.
func (t *Tier[V]) Set(ctx context.Context, key string, value V, opts defter.Options) error {
	if t.closed.Load() {
		return defter.ErrClosed
	}
	if err := checkNames("the key", key); err != nil {
		return err
	}
	inv := invalidation{ofKeys, []string{key}}
	e := t.newEntry(value, false, opts)
	d, err := t.newDraft(&e)
	if err = cmp.Or(checkNames("a tag", e.tags...), err); err != nil {
		return errors.Join(err, t.invalidate(ctx, inv))
	}

	// As a write-through, the value stays out of L1 if an announcement overtakes it.
	var pending error
	err = t.local.WriteThroughWith(ctx, key, value, t.localOptions(&e), func(ctx context.Context, _ string, _ V) error {
		// Its lease is not renewed, and so might not outlast the queue.
		if err := t.link.inOneTurn(ctx, func(ctx context.Context) error { return t.replace(ctx, key, d) }); err != nil {
			pending = t.postpone(inv, err)
		}
		if d.outdated {
			return errOvertaken
		}
		return nil
	})
	switch {
	case err == nil || errors.Is(err, errOvertaken):
		return pending
	case errors.Is(err, defter.ErrClosed):
		return errors.Join(err, t.invalidate(ctx, inv))
	}
	return t.invalidate(ctx, inv) // ctx ended before its turn came
}

// replace stores under a lease, as a load does. A plain SET that was given up for lost could still
// arrive after later writes, and undo them.
func (m *member) replace(ctx context.Context, key string, d *draft) error {
	owner := nonce()
	leases, err := m.claim(ctx, owner, bid{key: key, force: true, tagged: len(d.tags) > 0})
	if err != nil {
		return err
	}
	if d.lease = leases[0]; !d.lease.ownedBy(owner) {
		return errors.New("no lease was granted")
	}
	if err := m.commit(ctx, d); err != nil {
		return err
	}
	if !d.stored {
		m.release(ctx, leases)
	}
	_, err = m.link.call(ctx, m.announcements(invalidation{ofKeys, []string{key}})...)
	return err
}
