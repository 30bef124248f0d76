package redistier

import (
	"context"
	"time"
)

// hold renews the leases until stop is called. If ctx or the tier ends first it releases them, so that
// a loader that hangs holds up no other instance.
func (m *member) hold(ctx context.Context, leases []lease) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		life := m.leaseLife(len(leases))
		renewals := time.NewTicker(life / 4)
		defer renewals.Stop()
		for {
			select {
			case <-stopped:
				return
			case <-renewals.C:
				m.renew(ctx, leases, life)
				continue
			case <-ctx.Done():
			case <-m.life.Done():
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

// renew reports nothing, since commit finds out if a lease was lost.
func (m *member) renew(ctx context.Context, leases []lease, life time.Duration) {
	commands := make([]command, len(leases))
	for i, l := range leases {
		commands[i] = command{renewScript, m.keys.entry(l.key), []any{l.value, millis(life), millis(life + tokenSlack)}}
	}
	if len(commands) > maxPipeline { // it would hold the others up
		_, _ = m.link.insist(ctx, commands...)
		return
	}
	select {
	case m.renewals <- commands:
	case <-ctx.Done():
	case <-m.life.Done():
	}
}

// renewLoop sends the renewals that are waiting in one pipeline, until Close. One by one, those of
// thousands of slow loads would take every connection that the client has.
func (m *member) renewLoop() {
	for {
		var commands []command
		select {
		case commands = <-m.renewals:
		case <-m.life.Done():
			return
		}
		for waiting := true; waiting && len(commands) < maxPipeline; {
			select {
			case more := <-m.renewals:
				commands = append(commands, more...)
			default:
				waiting = false
			}
		}
		_, _ = m.link.insist(m.life, commands...)
	}
}
