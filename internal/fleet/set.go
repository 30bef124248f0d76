package fleet

import (
	"cmp"
	"context"
	"errors"

	"github.com/defter/defter"
)

// errOvertaken keeps out of L1 the value of a Set that another write came after.
var errOvertaken = errors.New("overtaken")

// Set stores the value on the server and in L1, and removes the old one from the other instances.
func (t *Tier[V]) Set(ctx context.Context, key string, value V, opts defter.Options) error {
	if t.closed.Load() {
		return defter.ErrClosed
	}
	if err := t.Config.checkNames("the key", key); err != nil {
		return err
	}
	inv := Invalidation{OfKeys, []string{key}}
	e := t.newEntry(value, nil, opts)
	d, err := t.newDraft(&e)
	err = cmp.Or(t.Config.checkNames("a tag", e.tags...), err)
	if err != nil {
		return errors.Join(err, t.Invalidate(ctx, inv))
	}

	// As a write-through, the value stays out of L1 if an announcement overtakes it.
	var pending error
	err = t.local.WriteThroughWith(ctx, key, value, t.localOptions(&e), func(ctx context.Context, _ string, _ V) error {
		// Its lease is not renewed, and so might not outlast the queue.
		if err := t.Link.inOneTurn(ctx, func(ctx context.Context) error { return t.replace(ctx, key, d) }); err != nil {
			pending = t.postpone(inv, err)
		}
		if d.Refused != nil {
			return d.Refused
		}
		if d.Outdated {
			return errOvertaken
		}
		return nil
	})
	switch {
	case err == nil || errors.Is(err, errOvertaken):
		return pending
	case d.Refused != nil:
		return errors.Join(err, pending)
	case errors.Is(err, defter.ErrClosed):
		return errors.Join(err, t.Invalidate(ctx, inv))
	}
	return t.Invalidate(ctx, inv) // ctx ended before its turn came
}

// replace stores under a lease, as a load does. A plain store that was given up for lost could still
// arrive after later writes, and undo them.
func (m *Member) replace(ctx context.Context, key string, d *Draft) error {
	leases, err := m.store.Claim(ctx, []Bid{{Key: key, Force: true, Tagged: len(d.Tags) > 0}})
	if err != nil {
		return err
	}
	d.Lease = leases[0]
	if !d.Lease.Won {
		return errors.New("no lease was granted")
	}
	if err := m.commit(ctx, d); err != nil {
		return err
	}
	if !d.Stored {
		m.release(ctx, leases)
	}
	return m.store.Announce(ctx, m.Announcements(Invalidation{OfKeys, []string{key}}))
}
