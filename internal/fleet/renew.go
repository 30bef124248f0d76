package fleet

import (
	"context"
	"slices"
	"time"
)

// hold renews the leases until stop is called. If ctx or the tier ends first it releases them, so that
// a loader that hangs holds up no other instance.
func (m *Member) hold(ctx context.Context, leases []Lease) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		renewals := time.NewTicker(leases[0].Life / 4)
		defer renewals.Stop()
		for {
			select {
			case <-stopped:
				return
			case <-renewals.C:
				m.renew(ctx, leases)
				continue
			case <-ctx.Done():
			case <-m.Life.Done():
			}
			select {
			case <-stopped: // a load's context also ends when the load does
			default:
				m.release(ctx, leases)
			}
			return
		}
	}()
	return func() { close(stopped) }
}

// release gives the leases up, even if ctx has ended.
func (m *Member) release(ctx context.Context, leases []Lease) {
	m.store.Release(context.WithoutCancel(ctx), leases)
}

// A renewer merges the renewals of small loads into a few calls. One by one, those of thousands of
// slow loads would take every connection that the client has.
type renewer struct {
	sending chan struct{} // holds an element for each call under way
	waiting chan []Lease  // from those that found it full, to the next that gets in
}

const (
	// MaxRenewing is the most calls that renew small loads at once.
	MaxRenewing = 8
	smallLoad   = 256 // keys
)

func (m *Member) renew(ctx context.Context, leases []Lease) {
	if len(leases) > smallLoad {
		m.store.Renew(m.Link.Insist(ctx), leases)
		return
	}
	select {
	case m.renewer.sending <- struct{}{}:
		go func() { // since it serves other loads, and so may outlast this one
			m.store.Renew(m.Link.Insist(m.Life), m.renewer.gather(slices.Clone(leases)))
			<-m.renewer.sending
		}()
	case m.renewer.waiting <- leases:
	case <-ctx.Done():
	case <-m.Life.Done():
	}
}

// gather adds the renewals that are waiting, up to what one batch holds.
func (r *renewer) gather(leases []Lease) []Lease {
	for len(leases)+smallLoad <= MaxBatch {
		select {
		case more := <-r.waiting:
			leases = append(leases, more...)
		default:
			return leases
		}
	}
	return leases
}
