package fleet

import (
	"context"
	"fmt"
	"slices"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
)

// An Invalidation names what must be forgotten.
type Invalidation struct {
	Kind  Kind
	Names []string
}

// A Kind says what an invalidation's names are.
type Kind byte

// The kinds. They are sent in announcements, so their values are fixed.
const (
	OfKeys Kind = 'k'
	OfTags Kind = 't'
	OfAll  Kind = 'a'
)

func ofKey(name string) Invalidation { return Invalidation{Kind: OfKeys, Names: []string{name}} }

func (m *Member) delete(ctx context.Context, key erased.Ptr) error {
	r := request{key: key}
	if err := m.name(&r); err != nil {
		return err
	}
	return m.Invalidate(ctx, ofKey(r.name))
}

// InvalidateTag invalidates the entries that carry one of the tags.
func (m *Member) InvalidateTag(ctx context.Context, tags ...string) error {
	if err := m.Config.checkNames("a tag", tags...); err != nil || len(tags) == 0 {
		return err
	}
	return m.Invalidate(ctx, Invalidation{OfTags, slices.Clone(tags)})
}

// Clear invalidates the namespace.
func (m *Member) Clear(ctx context.Context) error {
	return m.Invalidate(ctx, Invalidation{Kind: OfAll})
}

// Invalidate goes to L1 last. By then the old record is gone or out of bounds, so no load can bring
// it back.
func (m *Member) Invalidate(ctx context.Context, inv Invalidation) error {
	if m.closed.Load() {
		return defter.ErrClosed
	}
	err := m.spread(ctx, inv)
	if err != nil {
		err = m.postpone(inv, err)
	}
	m.Apply(inv)
	return err
}

// postpone leaves the invalidation to the repairer, and returns the error for the writer.
func (m *Member) postpone(inv Invalidation, cause error) error {
	m.Backlog.Add(inv)
	m.AskRepair()
	if m.closed.Load() { // Close may have made its last attempt already
		return fmt.Errorf("%w: %w", defter.ErrClosed, cause)
	}
	return fmt.Errorf("%w: %w", m.Config.ErrPending, cause)
}

// spread invalidates on the server, then tells the other instances. It may be repeated.
func (m *Member) spread(ctx context.Context, inv Invalidation) error {
	if inv.Kind == OfTags { // commit explains why this comes first
		if err := m.store.Stamp(ctx, inv.Names); err != nil {
			return err
		}
	}
	if err := m.store.Forget(ctx, inv); err != nil {
		return err
	}
	return m.announce(ctx, inv)
}

func (m *Member) announce(ctx context.Context, inv Invalidation) error {
	if err := m.store.Announce(ctx, m.Announcements(inv)); err != nil {
		return err
	}
	if inv.Kind == OfKeys && m.Mixed.Load() {
		return m.spread(ctx, Invalidation{Kind: OfAll})
	}
	return nil
}

// Distrust clears the namespace in the background. Until that is done, the instance reads no record.
func (m *Member) Distrust() {
	m.Backlog.Add(Invalidation{Kind: OfAll})
	m.AskRepair()
	m.DropL1()
}
