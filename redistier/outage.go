package redistier

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// An outage lasts from a failed call until the nodes that it went to answer again.
type outage struct {
	cause    error
	commands []command // that failed; in a cluster, they say which nodes to probe
}

// checkDoubt starts an outage if the nodes in doubt do not answer.
func (l *link) checkDoubt(ctx context.Context) error {
	if doubt := l.doubt.Swap(nil); doubt != nil {
		return l.probe(ctx, *doubt)
	}
	return nil
}

// endOutage ends any outage, if Redis is back.
func (m *member) endOutage(ctx context.Context) error {
	o := m.link.outage.Load()
	if o == nil {
		return nil
	}
	m.link.relocate(ctx)
	// A rollback must be noticed before any record is read, or any announcement hides it.
	if _, _, err := m.readJournal(ctx); err != nil {
		return err
	}
	if err := m.link.probe(ctx, o.commands); err != nil {
		return err
	}
	m.link.outage.Store(nil)
	return nil
}

// probe sends a harmless command to the node of each of these.
func (l *link) probe(ctx context.Context, commands []command) error {
	probes := make([]command, len(commands))
	for i, c := range commands {
		probes[i] = command{script: tokenScript, keys: c.keys[len(c.keys)-1:]}
	}
	_, err := l.insist(ctx, probes...)
	return err
}

// relocate makes a cluster's client ask where the slots are. A node that falls silent gives it no
// reason to before Timeout ends the call, and by itself it asks only once a minute.
func (l *link) relocate(ctx context.Context) {
	if cluster, ok := l.client.(*redis.ClusterClient); ok {
		cluster.ReloadState(ctx)
	}
}
