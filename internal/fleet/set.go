package fleet

import (
	"cmp"
	"context"
	"errors"

	"github.com/defter/defter"
)

// errOvertaken keeps out of L1 the value of a Set that another write came after.
var errOvertaken = errors.New("overtaken")

// A writer is the local cache's WriteThroughWith, for a request's key and value.
type writer func(opts defter.Options, first func() error) error

func (m *Member) set(ctx context.Context, r *request, write writer) error {
	if err := m.name(r); err != nil {
		return err
	}
	key, inv := r.name, ofKey(r.name)
	e := m.newEntry(r.value, nil, r.opts)
	d, err := m.newDraft(&e)
	err = cmp.Or(m.Config.checkNames("a tag", e.tags...), err)
	if err != nil {
		return errors.Join(err, m.Invalidate(ctx, inv))
	}

	// As a write-through, the value stays out of L1 if an announcement overtakes it.
	var pending error
	err = write(m.localOptions(&e), func() error {
		// Its lease is not renewed, and so might not outlast the queue.
		if err := m.Link.inOneTurn(ctx, func(ctx context.Context) error { return m.replace(ctx, key, d) }); err != nil {
			pending = m.postpone(inv, err)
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
		return errors.Join(err, m.Invalidate(ctx, inv))
	}
	return m.Invalidate(ctx, inv) // ctx ended before its turn came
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
	return m.announce(ctx, ofKey(key))
}
