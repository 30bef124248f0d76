package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"

	"github.com/defter/defter"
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

// unknownTags marks an L1 entry whose tags could not be read from the server. It goes with any tag.
const unknownTags = "\x00defter: unknown tags"

// An invalidator is a local cache, whatever its values.
type invalidator interface {
	Delete(key string) bool
	InvalidateTag(tags ...string)
	Clear()
}

// Delete invalidates a key.
func (m *Member) Delete(ctx context.Context, key string) error {
	if err := m.Config.checkNames("the key", key); err != nil {
		return err
	}
	return m.Invalidate(ctx, Invalidation{OfKeys, []string{key}})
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
	m.apply(inv)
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
	return m.store.Announce(ctx, m.Announcements(inv))
}

// DropL1 empties L1, and supersedes its loads.
func (m *Member) DropL1() { m.applyUnattended(Invalidation{Kind: OfAll}) }

func (m *Member) apply(inv Invalidation) {
	switch inv.Kind {
	case OfKeys:
		for _, key := range inv.Names {
			m.l1.Delete(key)
		}
	case OfTags:
		m.l1.InvalidateTag(append(slices.Clip(inv.Names), unknownTags)...)
	case OfAll:
		m.l1.Clear()
	}
}

// applyUnattended is apply where there is no caller for a panic in OnRemove to reach.
func (m *Member) applyUnattended(inv Invalidation) {
	if inv.Kind == OfKeys && len(inv.Names) > 1 {
		for key := range slices.Chunk(inv.Names, 1) { // so that one panic spares no other key
			m.applyUnattended(Invalidation{OfKeys, key})
		}
		return
	}
	defer func() {
		if r := recover(); r != nil {
			slog.Error(m.Config.Package+": OnRemove panicked", "panic", r, "stack", string(debug.Stack()))
		}
	}()
	m.apply(inv)
}
