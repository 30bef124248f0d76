package memcachetier

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
)

// A store is the fleet.Store over Memcached.
//
// Memcached has no step that covers two items, and its cas ids begin again when it restarts. So nothing
// here relies on turning a write away. Each key has a token of its own, which a load takes before it begins
// and its record names. Delete removes that token, and a record that arrives afterwards is never served.
type store struct {
	*fleet.Member
	router *router
	pool   *pool
	conn   fleet.Conn[command, reply]
	keys   *keyspace

	tokenSlack        time.Duration // how long a key's token outlives its record: enough for a reload
	maxLag, outageLag time.Duration

	heard    atomic.Int64              // the number of the last announcement that L1 reflects; 0 at first
	checked  atomic.Pointer[time.Time] // L1 reflects every write that had returned by then
	surveyed atomic.Pointer[survey]    // the last that reached every server
	trusted  atomic.Pointer[layout]    // under which records may be read; nil unless the last check found agreement
}

func newStore(m *fleet.Member, client *memcache.Client, cfg Config, loadTimeout time.Duration) *store {
	s := &store{Member: m, router: &router{selector: selectorOf(client)}, pool: newPool(m.Life, client), keys: newKeyspace(cfg.Namespace)}
	s.conn = fleet.Conn[command, reply]{Link: &m.Link, Driver: driver{s.router, s.pool}}
	s.tokenSlack = min(loadTimeout, fleet.MaxLife) + fleet.TokenSlack
	s.maxLag = cmp.Or(cfg.MaxLag, time.Second)
	s.outageLag = max(cfg.OutageLag, s.maxLag)
	s.checked.Store(new(time.Now()))
	first, _ := s.router.current() // the first check reports the error
	s.surveyed.Store(&survey{layout: first})
	return s
}

func (s *store) Read(ctx context.Context, keys []string) ([]fleet.Reading, error) {
	trusted := s.trusted.Load()
	entries := make([]entryKeys, len(keys))
	wanted := make([]string, 0, 3*len(keys))
	for i, key := range keys {
		entries[i] = s.keys.entry(key)
		wanted = append(wanted, entries[i].record, entries[i].token, entries[i].guard)
	}
	asked := time.Now()
	found, err := s.get(ctx, wanted...)
	if err != nil {
		return nil, err
	}
	if now, _ := s.router.current(); trusted == nil || now != trusted { // the list may have changed since the check
		return nil, errDisputed
	}
	readings := make([]fleet.Reading, len(keys))
	for i, e := range entries {
		readings[i] = fleet.Reading{Asked: asked, Life: fleet.Missing}
		if found[e.record] != nil {
			readings[i] = fleet.Reading{Asked: asked, Life: fleet.Untold, Data: found.text(e.record), Guard: found.guardOf(e)}
		}
	}
	return readings, nil
}

func (s *store) TagTokens(ctx context.Context, tags []string) ([]string, error) {
	keys := s.keys.tags(tags)
	found, err := s.get(ctx, keys...)
	return found.texts(keys), err
}

// JoinTags gives a token no expiry, since Memcached cannot lengthen a life without the risk of shortening it.
func (s *store) JoinTags(ctx context.Context, tags []string, _ map[string]time.Duration) ([]string, error) {
	keys := s.keys.tags(tags)
	seeds := make([]seed, len(keys))
	for i, key := range keys {
		seeds[i] = tokenSeed(key, never)
	}
	found, err := s.obtain(ctx, seeds...)
	return found.texts(keys), err
}

func (s *store) Put(ctx context.Context, drafts []*fleet.Draft) error {
	entries := make([]entryKeys, len(drafts))
	var wanted []string
	for i, d := range drafts {
		entries[i] = s.keys.entry(d.Lease.Key)
		wanted = append(wanted, entries[i].lease, entries[i].token, entries[i].guard)
	}
	found, err := s.get(ctx, wanted...)
	if err != nil {
		return err
	}

	var sent []int
	var commands []command // two for each draft that is sent
	for i, d := range drafts {
		e := entries[i]
		d.Outdated = found.text(e.lease) != d.Lease.Value || found.guardOf(e) != d.Lease.Guard
		if d.Outdated {
			continue
		}
		data, life := d.Seal()
		sent = append(sent, i)
		commands = append(commands, on(set, e.record).holding(data, seconds(life)), on(touch, e.token).holding(nil, seconds(life+s.tokenSlack)))
	}
	replies, err := s.conn.Call(ctx, commands...)
	if err != nil {
		return err
	}

	var used []*memcache.Item
	for n, i := range sent {
		d, record, token := drafts[i], replies[2*n], replies[2*n+1]
		switch {
		case record.tooLarge:
			d.Refused = s.Config.Errorf("Memcached takes no item of %d bytes: %w", len(commands[2*n].item.Value), defter.ErrTooLarge)
		case !token.ok:
			d.Outdated = true
		default:
			d.Stored = true
			used = append(used, found[entries[i].lease])
		}
	}
	return s.endLeases(ctx, used)
}

func (s *store) Forget(ctx context.Context, inv fleet.Invalidation) error {
	var keys []string
	switch inv.Kind {
	case fleet.OfKeys:
		for _, key := range inv.Names {
			e := s.keys.entry(key)
			keys = append(keys, e.token, e.lease, e.record)
		}
	case fleet.OfTags:
		keys = s.keys.tags(inv.Names)
	case fleet.OfAll:
		keys = s.keys.guards[:]
	}
	commands := make([]command, len(keys))
	for i, key := range keys {
		commands[i] = on(remove, key)
	}
	_, err := s.conn.Call(ctx, commands...)
	return err
}

// Recover closes the idle connections. If the network has dropped them silently, each would start another outage.
func (s *store) Recover(context.Context) error {
	s.pool.closeIdle()
	return nil
}
