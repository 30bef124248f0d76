package redistier

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/defter/defter/internal/fleet"
)

// A store is the fleet.Store over Redis. Most of its steps are one script for each key or tag.
type store struct {
	*fleet.Member
	client    redis.UniversalClient
	conn      fleet.Conn[command, any]
	keys      keyspace
	heartbeat time.Duration
	outageLag time.Duration
	direct    direct

	heard    atomic.Pointer[position] // of the last announcement that L1 reflects
	adoption atomic.Int32
}

func newStore(m *fleet.Member, client redis.UniversalClient, cfg Config) *store {
	s := &store{Member: m, client: client, keys: newKeyspace(cfg.Namespace)}
	s.conn = fleet.Conn[command, any]{Link: &m.Link, Driver: s}
	s.outageLag = cmp.Or(cfg.OutageLag, fleet.DefaultOutageLag)
	s.heartbeat = min(cmp.Or(cfg.Heartbeat, 500*time.Millisecond), s.outageLag/8) // it may take two to vouch for L1
	s.direct.client = client
	s.direct.timeout = min(cmp.Or(cfg.DirectTimeout, 20*time.Millisecond), m.Config.Timeout)
	return s
}

func (s *store) Read(ctx context.Context, keys []string) ([]fleet.Reading, error) {
	commands := make([]command, len(keys))
	for i, key := range keys {
		record, guard, adopter := s.keys.forRead(key)
		commands[i] = command{script: readScript, keys: []string{record, guard, adopter}}
	}
	asked := time.Now()
	replies, err := s.conn.Call(ctx, commands...)
	readings := make([]fleet.Reading, len(replies))
	for i, reply := range replies {
		readings[i] = fleet.Reading{Asked: asked, Life: field[int64](reply, 0), Data: field[string](reply, 1), Guard: field[string](reply, 2)}
	}
	return readings, err
}

func (s *store) TagTokens(ctx context.Context, tags []string) ([]string, error) {
	commands := make([]command, len(tags))
	for i, tag := range tags {
		commands[i] = command{script: tokenScript, keys: s.keys.forTag(tag)}
	}
	replies, err := s.conn.Call(ctx, commands...)
	return texts(replies), err
}

func (s *store) JoinTags(ctx context.Context, tags []string, lives map[string]time.Duration) ([]string, error) {
	commands := make([]command, len(tags))
	for i, tag := range tags {
		commands[i] = command{joinScript, s.keys.forTag(tag), []any{fleet.Nonce(), fleet.Millis(lives[tag])}}
	}
	replies, err := s.conn.Call(ctx, commands...)
	return texts(replies), err
}

func (s *store) Put(ctx context.Context, drafts []*fleet.Draft) error {
	commands := make([]command, len(drafts))
	for i, d := range drafts {
		data, life := d.Seal()
		args := []any{d.Lease.Value, data, fleet.Millis(life), fleet.Millis(life + fleet.TokenSlack)}
		commands[i] = command{commitScript, s.keys.forEntry(d.Lease.Key), args}
	}
	replies, err := s.conn.Call(ctx, commands...)
	for i, reply := range replies {
		drafts[i].Stored = reply == int64(1)
		drafts[i].Outdated = !drafts[i].Stored
	}
	return err
}

func (s *store) Forget(ctx context.Context, inv fleet.Invalidation) error {
	var deletes []command
	switch inv.Kind {
	case fleet.OfKeys:
		for _, key := range inv.Names {
			deletes = append(deletes, command{keys: []string{s.keys.record(key), s.keys.lease(key)}})
		}
	case fleet.OfTags:
		for _, tag := range inv.Names {
			deletes = append(deletes, command{keys: []string{s.keys.tag(tag)}})
		}
	case fleet.OfAll:
		for bucket := range buckets {
			deletes = append(deletes, command{keys: []string{s.keys.guard(bucket)}})
		}
	}
	_, err := s.conn.Call(ctx, deletes...)
	return err
}

// Recover notices a rollback before any record is read, or any announcement hides it.
func (s *store) Recover(ctx context.Context) error {
	s.relocate(ctx)
	_, err := s.readJournal(ctx, false)
	if _, clustered := s.client.(*redis.ClusterClient); clustered && err == nil {
		s.AnnounceBacklog(ctx) // the others may not miss the node that is down
	}
	return err
}

// relocate makes a cluster's client ask where the slots are. A node that falls silent gives it no
// reason to before Timeout ends the call, and by itself it asks only once a minute.
func (s *store) relocate(ctx context.Context) {
	if cluster, ok := s.client.(*redis.ClusterClient); ok {
		cluster.ReloadState(ctx)
	}
}
