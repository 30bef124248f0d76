package fleet

import (
	"context"
	"errors"

	"github.com/defter/defter"
)

// Refresh and WriteThrough take the key's lease by force before they go to the source. Any write that comes
// meanwhile takes it away again. The value is then not stored and the key is deleted, since nobody knows
// which came last.

// recall finds the options that a plain write keeps, and reports whether it could.
func (f *fetch) recall(ctx context.Context, r *request) (known bool) {
	if !f.plain {
		return true
	}
	if !f.readable() {
		return false
	}
	return f.readRecords(f.impatient(ctx), []*request{r}) == nil
}

// seize returns the key's lease, or none if the server grants none or the entry's options are not known.
func (f *fetch) seize(ctx context.Context, r *request, known bool) []Lease {
	if !known {
		return nil
	}
	leases, err := f.store.Claim(f.impatient(ctx), []Bid{{Key: r.name, Force: true, Keep: true, Tagged: f.mayHaveTags(r)}})
	if err != nil || !leases[0].Won {
		return nil
	}
	return leases
}

// publish removes the old value from the other instances, and from the server unless it has been replaced.
func (m *Member) publish(ctx context.Context, r *request) (pending error) {
	inv, tell := ofKey(r.name), m.spread
	if r.stored {
		tell = m.announce
	}
	if err := tell(ctx, inv); err != nil {
		return m.postpone(inv, err)
	}
	return nil
}

func (m *Member) writeThrough(ctx context.Context, r *request, opts *defter.Options, save func() error, write writer) error {
	if opts != nil {
		r.opts = *opts
	}
	if err := errors.Join(m.name(r), m.Config.checkNames("a tag", r.opts.Tags...)); err != nil {
		return err
	}
	f := m.newFetch(ctx, opts == nil, nil)
	f.begin(r)
	known := f.recall(ctx, r)
	e := f.entryFor(r)

	var pending error
	err := write(m.localOptions(&e), func() error {
		defer func() { pending = m.publish(ctx, r) }() // even after a failure or a panic, the source may have changed
		return f.saveAndStore(ctx, r, &e, f.seize(ctx, r, known), save)
	})
	switch {
	case err == nil || errors.Is(err, errOvertaken):
		return pending
	case pending == nil:
		return err
	}
	return errors.Join(err, pending)
}

// saveAndStore leaves it to publish to end a lease under which nothing is stored.
func (f *fetch) saveAndStore(ctx context.Context, r *request, e *entry, leases []Lease, save func() error) error {
	if len(leases) == 0 {
		return save()
	}
	defer f.hold(ctx, leases)()
	if err := save(); err != nil {
		return err
	}
	d := f.draftFor(e, leases[0])
	if d == nil {
		return nil
	}
	_ = f.commit(ctx, d) // publish finds out
	f.noteOutcome(r, d)
	if d.Outdated {
		return errOvertaken
	}
	return nil
}
