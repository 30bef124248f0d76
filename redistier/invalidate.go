package redistier

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"

	"github.com/defter/defter"
)

// An invalidation names what must be forgotten.
type invalidation struct {
	kind  kind
	names []string
}

// A kind is sent in announcements, so its values are fixed.
type kind byte

const (
	ofKeys kind = 'k'
	ofTags kind = 't'
	ofAll  kind = 'a'
)

// namesAtOnce is the most keys or tags in one announcement.
const namesAtOnce = 256

// unknownTags marks an L1 entry whose tags could not be read from Redis. It goes with any tag.
const unknownTags = "\x00redistier: unknown tags"

// An invalidator is a local cache, whatever its values.
type invalidator interface {
	Delete(key string) bool
	InvalidateTag(tags ...string)
	Clear()
}

// Delete removes the key from Redis and from every instance, and keeps any load under way from
// storing it. Call it after the source has changed.
//
// If Redis cannot be reached, or ctx ends first, it still takes effect here, is retried, and returns
// an error that wraps ErrPending. The same holds for InvalidateTag and Clear.
func (t *Tier[V]) Delete(ctx context.Context, key string) error {
	if err := checkNames("the key", key); err != nil {
		return err
	}
	return t.invalidate(ctx, invalidation{ofKeys, []string{key}})
}

// InvalidateTag is Delete for every entry that carries one of the tags. That includes the result of a
// load that began before it, on any instance, and names the tag only when it ends.
func (t *Tier[V]) InvalidateTag(ctx context.Context, tags ...string) error {
	if err := checkNames("a tag", tags...); err != nil || len(tags) == 0 {
		return err
	}
	return t.invalidate(ctx, invalidation{ofTags, slices.Clone(tags)})
}

// Clear is Delete for the whole namespace. Its cost does not depend on the number of records, which
// stay in Redis, never to be served, until they expire.
func (t *Tier[V]) Clear(ctx context.Context) error {
	return t.invalidate(ctx, invalidation{kind: ofAll})
}

// invalidate goes to L1 last. By then the old record is gone or out of bounds, so no load can bring
// it back.
func (m *member) invalidate(ctx context.Context, inv invalidation) error {
	if m.closed.Load() {
		return defter.ErrClosed
	}
	err := m.spread(ctx, m.link.call, inv)
	if err != nil {
		err = m.postpone(inv, err)
	}
	m.apply(inv)
	return err
}

// postpone leaves the invalidation to the repairer, and returns the error for the writer.
func (m *member) postpone(inv invalidation, cause error) error {
	m.backlog.add(inv)
	m.askRepair()
	if m.closed.Load() { // Close may have made its last attempt already
		return fmt.Errorf("%w: %w", defter.ErrClosed, cause)
	}
	return fmt.Errorf("%w: %w", ErrPending, cause)
}

// A caller is link.call or link.insist.
type caller func(ctx context.Context, commands ...command) ([]any, error)

// spread invalidates in Redis, then tells the other instances. It may be repeated.
func (m *member) spread(ctx context.Context, call caller, inv invalidation) error {
	var stamps, deletes []command
	switch inv.kind {
	case ofKeys:
		for _, key := range inv.names {
			deletes = append(deletes, command{keys: []string{m.keys.record(key), m.keys.lease(key)}})
		}
	case ofTags:
		for tags := range slices.Chunk(inv.names, namesAtOnce) {
			stamps = append(stamps, m.onJournal(stampScript, stripesOf(tags)...))
		}
		for _, tag := range inv.names {
			deletes = append(deletes, command{keys: []string{m.keys.tag(tag)}})
		}
	case ofAll:
		for bucket := range buckets {
			deletes = append(deletes, command{keys: []string{m.keys.guard(bucket)}})
		}
	}
	// commit explains why stamps come before deletes.
	for _, step := range [][]command{stamps, deletes, m.announcements(inv)} {
		if _, err := call(ctx, step...); err != nil {
			return err
		}
	}
	return nil
}

func (m *member) apply(inv invalidation) {
	switch inv.kind {
	case ofKeys:
		for _, key := range inv.names {
			m.l1.Delete(key)
		}
	case ofTags:
		m.l1.InvalidateTag(append(slices.Clip(inv.names), unknownTags)...)
	case ofAll:
		m.l1.Clear()
	}
}

// applyUnattended is apply where there is no caller for a panic in OnRemove to reach.
func (m *member) applyUnattended(inv invalidation) {
	if inv.kind == ofKeys && len(inv.names) > 1 {
		for key := range slices.Chunk(inv.names, 1) { // so that one panic spares no other key
			m.applyUnattended(invalidation{ofKeys, key})
		}
		return
	}
	defer func() {
		if r := recover(); r != nil {
			slog.Error("redistier: OnRemove panicked", "panic", r, "stack", string(debug.Stack()))
		}
	}()
	m.apply(inv)
}
