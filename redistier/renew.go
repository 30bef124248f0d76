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

// A renewer merges the renewals of small loads into a few pipelines. One by one, those of thousands of
// slow loads would take every connection that the client has.
type renewer struct {
	sending chan struct{}  // holds a token for each pipeline under way
	waiting chan []command // from those that found no token, to the next that does
}

const (
	maxRenewing = 8
	smallLoad   = 256 // keys
)

// renew reports nothing, since commit finds out if a lease was lost.
func (m *member) renew(ctx context.Context, leases []lease, life time.Duration) {
	commands := make([]command, len(leases))
	for i, l := range leases {
		commands[i] = command{renewScript, m.keys.entry(l.key), []any{l.value, millis(life), millis(life + tokenSlack)}}
	}
	if len(commands) > smallLoad {
		_, _ = m.link.insist(ctx, commands...)
		return
	}
	select {
	case m.renewer.sending <- struct{}{}:
		go func() { // since it serves other loads, and so may outlast this one
			_, _ = m.link.insist(m.life, m.renewer.gather(commands)...)
			<-m.renewer.sending
		}()
	case m.renewer.waiting <- commands:
	case <-ctx.Done():
	case <-m.life.Done():
	}
}

// gather adds the renewals that are waiting, up to what one pipeline holds.
func (r *renewer) gather(commands []command) []command {
	for len(commands)+smallLoad <= maxPipeline {
		select {
		case more := <-r.waiting:
			commands = append(commands, more...)
		default:
			return commands
		}
	}
	return commands
}
