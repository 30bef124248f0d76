package memcachetier

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/defter/defter/internal/fleet"
)

// A lease is an item that add creates, touch renews and cas ends. It only spares the source: a load that
// loses it unawares costs a second query, and the key's token keeps its result right.

func (s *store) Claim(ctx context.Context, bids []fleet.Bid) ([]fleet.Lease, error) {
	// It allows for the time that a large batch spends between one key's commands.
	life := s.Config.Lease + time.Duration(len(bids)-1)*time.Millisecond
	wanted := make([]fleet.Lease, len(bids))
	for i, b := range bids {
		wanted[i] = fleet.Lease{Key: b.Key, Value: fleet.Nonce(), Life: life}
	}
	leases := slices.Clone(wanted)
	found, err := s.bid(ctx, bids, leases)
	if err == nil {
		err = s.takeTokens(ctx, bids, leases, found)
	}
	if err != nil { // a full server may have granted the leases, and refused their tokens
		s.Release(ctx, wanted)
		return nil, err
	}
	return leases, nil
}

// bid tries to add the leases, and makes each the one that stands. It returns the items that the winners
// depend on.
func (s *store) bid(ctx context.Context, bids []fleet.Bid, leases []fleet.Lease) (items, error) {
	entries := make([]entryKeys, len(bids))
	commands := make([]command, len(bids))
	for i, b := range bids {
		entries[i] = s.keys.entry(b.Key)
		commands[i] = on(add, entries[i].lease).holding([]byte(leases[i].Value), seconds(leases[i].Life))
		if b.Force {
			commands[i].verb = set
		}
	}
	replies, err := s.conn.Call(ctx, commands...)
	if err != nil {
		return nil, err
	}

	var wanted []string
	for i, e := range entries {
		leases[i].Won = replies[i].ok
		switch {
		case !leases[i].Won:
			wanted = append(wanted, e.lease)
		case bids[i].Force:
			wanted = append(wanted, e.guard)
		default:
			wanted = append(wanted, e.guard, e.token, e.record)
		}
		if leases[i].Won && bids[i].Tagged {
			wanted = append(wanted, s.keys.stamps.counter())
		}
	}
	found, err := s.get(ctx, wanted...)
	if err != nil {
		return nil, err
	}

	var lapsed []fleet.Lease
	for i, e := range entries {
		switch {
		case !leases[i].Won:
			leases[i].Value = found.text(e.lease)
		case !bids[i].Force && headOf(found[e.record]) != bids[i].Head:
			lapsed = append(lapsed, leases[i])
			leases[i] = fleet.Lease{Key: bids[i].Key}
		}
	}
	s.Release(ctx, lapsed)
	return found, nil
}

func headOf(record *memcache.Item) string {
	if record == nil {
		return ""
	}
	return fleet.Head(record.Value)
}

// takeTokens completes the leases that were won, given the items that bid found.
func (s *store) takeTokens(ctx context.Context, bids []fleet.Bid, leases []fleet.Lease, found items) error {
	var commands []command
	var seeds []seed
	for i, b := range bids {
		if !leases[i].Won {
			continue
		}
		e := s.keys.entry(b.Key)
		switch {
		case b.Force: // a new token ends the old record, and any load under way
			c := on(set, e.token).holding([]byte(fleet.Nonce()), seconds(s.tokenSlack))
			commands, found[e.token] = append(commands, c), &c.item
		case found[e.token] != nil && found[e.record] == nil: // it has outlived its record, and may be about to go
			commands = append(commands, on(touch, e.token).holding(nil, seconds(s.tokenSlack)))
		}
		seeds = append(seeds, tokenSeed(e.token, seconds(s.tokenSlack)), tokenSeed(e.guard, never))
		if b.Tagged {
			seeds = append(seeds, s.keys.stamps.seed())
		}
	}
	if _, err := s.conn.Call(ctx, commands...); err != nil {
		return err
	}
	if err := s.plant(ctx, found, seeds...); err != nil {
		return err
	}
	for i, b := range bids {
		if leases[i].Won {
			leases[i].Guard = found.guardOf(s.keys.entry(b.Key))
			leases[i].Since.Count = s.keys.stamps.countIn(found)
		}
	}
	return nil
}

func (s *store) Renew(ctx context.Context, leases []fleet.Lease) {
	var commands []command
	for i, item := range s.stillHeld(ctx, leases) {
		commands = append(commands, on(touch, item.Key).holding(nil, seconds(leases[i].Life)))
	}
	_, _ = s.conn.Call(ctx, commands...)
}

func (s *store) Release(ctx context.Context, leases []fleet.Lease) {
	_ = s.endLeases(ctx, slices.Collect(maps.Values(s.stillHeld(ctx, leases))))
}

// stillHeld returns the items of the leases that have not passed to another, by their index.
func (s *store) stillHeld(ctx context.Context, leases []fleet.Lease) map[int]*memcache.Item {
	keys := make([]string, len(leases))
	for i, l := range leases {
		keys[i] = s.keys.entry(l.Key).lease
	}
	found, _ := s.get(ctx, keys...) // after an error it has found none
	held := make(map[int]*memcache.Item)
	for i, l := range leases {
		if found.text(keys[i]) == l.Value {
			held[i] = found[keys[i]]
		}
	}
	return held
}

// endLeases removes each lease unless it has changed since it was read: a negative life expires an item at
// once. A full server has no memory even for that, and gets a plain delete.
func (s *store) endLeases(ctx context.Context, leases []*memcache.Item) error {
	commands := make([]command, len(leases))
	for i, item := range leases {
		commands[i] = command{verb: cas, item: *item}.holding(nil, -1)
	}
	_, err := s.conn.Call(ctx, commands...)
	if !s.conn.Driver.IsFull(err) {
		return err
	}
	for i := range commands {
		commands[i].verb = remove
	}
	_, err = s.conn.Call(ctx, commands...)
	return err
}
