package fleet

import (
	"context"
	"slices"
)

// draftFor returns nil for an entry that cannot be shared.
func (f *fetch) draftFor(e *entry, lease Lease) *Draft {
	d, err := f.newDraft(e)
	if err != nil {
		f.stats.note(&f.stats.unshared, err)
		return nil
	}
	// A loader that finds no row seldom knows the tags that the row would have had.
	d.Lease, d.AnyTag = lease, e.absence != nil && !f.plain && len(e.tags) == 0
	return d
}

// share stores the drafts, some of which may be nil, and gives up the leases under which nothing was stored.
// If the server is slow, that goes on behind the load. L1 may keep what the server did not get, since
// announcements still reach it.
func (f *fetch) share(ctx context.Context, requests []*request, leases []Lease, drafts []*Draft, stopRenewing func()) {
	committed := make(chan struct{})
	wait, finished := context.WithTimeout(context.Background(), f.timeToShare(ctx))
	go func() {
		defer finished()
		if ctx.Err() == nil {
			_ = f.commit(context.WithoutCancel(ctx), slices.DeleteFunc(slices.Clone(drafts), func(d *Draft) bool { return d == nil })...)
		}
		stopRenewing()
		close(committed)
		var unused []Lease
		for i, d := range drafts {
			if d == nil || !d.Stored {
				unused = append(unused, leases[i])
			}
		}
		if len(unused) > 0 {
			f.release(ctx, unused)
		}
	}()
	<-wait.Done()

	select {
	case <-committed:
		for i, d := range drafts {
			if d != nil {
				f.noteOutcome(requests[i], d)
			}
		}
	default:
	}
}

func (m *Member) noteOutcome(r *request, d *Draft) {
	r.stored = d.Stored
	if d.Refused != nil {
		m.stats.note(&m.stats.unshared, d.Refused)
	}
	if d.Outdated {
		r.opts = notKept(d.Tags)
	}
}
