package fleet

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

// FlushBytes is about the most bytes of names that a flush sends in one step.
const FlushBytes = 256 << 10

// RetryPause is random, so that a fleet does not return to a server all at once.
func RetryPause() time.Duration { return 50*time.Millisecond + rand.N(100*time.Millisecond) }

// AskRepair wakes the repairer.
func (m *Member) AskRepair() {
	select {
	case m.repairs <- struct{}{}:
	default:
	}
}

// repairLoop is the repairer. It ends outages and empties the backlog, until Close.
func (m *Member) repairLoop() {
	for {
		select {
		case <-m.repairs:
		case <-m.Life.Done():
			return
		}
		for m.repair(m.Life) != nil && Sleep(m.Life, RetryPause()) {
			continue
		}
	}
}

func (m *Member) repair(ctx context.Context) error {
	doubt := m.Link.doubt.Swap(nil)
	if doubt != nil {
		if err := (*doubt)(ctx); err != nil { // which starts an outage
			return err
		}
	}
	if err := m.endOutage(ctx); err != nil {
		return err
	}
	return m.Flush(ctx)
}

// endOutage ends any outage, if the server is back.
func (m *Member) endOutage(ctx context.Context) error {
	o := m.Link.outage.Load()
	if o == nil {
		return nil
	}
	if err := m.store.Recover(ctx); err != nil {
		return err
	}
	if err := o.probe(ctx); err != nil {
		return err
	}
	m.Link.outage.Store(nil)
	return nil
}

// Flush sends what the backlog holds now. It goes in steps, since the whole might never fit in a Timeout.
func (m *Member) Flush(ctx context.Context) error {
	for k, unsent := range m.Backlog.snapshot() {
		for len(unsent) > 0 {
			step := unsent.take()
			if err := m.spread(m.Link.Insist(ctx), Invalidation{k, slices.Collect(maps.Keys(step))}); err != nil {
				return err
			}
			m.Backlog.remove(k, step)
		}
	}
	return nil
}

// AnnounceBacklog does what it can of the invalidations that are new in the backlog, and leaves them there. It is
// for Recover, while the journal answers and another node does not. The other instances then drop the entries,
// and either find the records gone or meet that node themselves.
func (m *Member) AnnounceBacklog(ctx context.Context) {
	ctx = m.Link.Insist(ctx)
	latest := m.early
	for k, unsent := range m.Backlog.snapshot() {
		maps.DeleteFunc(unsent, func(_ string, serial uint64) bool { return serial <= m.early })
		for _, serial := range unsent {
			latest = max(latest, serial)
		}
		for len(unsent) > 0 {
			inv := Invalidation{k, slices.Collect(maps.Keys(unsent.take()))}
			_ = m.store.Forget(ctx, inv) // the nodes that answer do their part
			if err := m.store.Announce(ctx, m.Announcements(inv)); err != nil {
				return
			}
		}
	}
	m.early = latest
}
