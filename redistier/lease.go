package redistier

import (
	"context"
	"slices"
	"time"

	"github.com/defter/defter/internal/fleet"
)

func (s *store) Claim(ctx context.Context, bids []fleet.Bid) ([]fleet.Lease, error) {
	owner := fleet.Nonce()
	// It allows for the time that a large batch spends between one key's commands.
	life := s.Config.Lease + time.Duration(len(bids))*100*time.Microsecond
	commands := make([]command, len(bids), len(bids)+1)
	for i, b := range bids {
		args := []any{owner, fleet.Millis(life), fleet.Millis(life + fleet.TokenSlack), b.Head, b.Force, b.Keep}
		commands[i] = command{claimScript, s.keys.forEntry(b.Key), args}
	}
	if slices.ContainsFunc(bids, func(b fleet.Bid) bool { return b.Tagged }) {
		commands = append(commands, s.onJournal(positionScript))
	}
	replies, err := s.conn.Call(ctx, commands...)
	if err != nil {
		return nil, err
	}

	leases := make([]fleet.Lease, len(bids))
	for i, b := range bids {
		l := &leases[i]
		l.Key = b.Key
		l.Value, _ = replies[i].(string)
		// A lease is three tokens: its guard, its owner, and its own.
		const size = fleet.TokenSize
		if len(l.Value) != 3*size || l.Value[size:2*size] != owner {
			continue
		}
		l.Won, l.Life, l.Guard = true, life, l.Value[:size]
		if b.Tagged {
			now := positionIn(replies[len(bids)])
			l.Since = fleet.Tick{Journal: now.id, Count: now.tick}
		}
	}
	return leases, nil
}

func (s *store) Renew(ctx context.Context, leases []fleet.Lease) {
	commands := make([]command, len(leases))
	for i, l := range leases {
		commands[i] = command{renewScript, s.keys.forEntry(l.Key), []any{l.Value, fleet.Millis(l.Life), fleet.Millis(l.Life + fleet.TokenSlack)}}
	}
	_, _ = s.conn.Call(ctx, commands...)
}

func (s *store) Release(ctx context.Context, leases []fleet.Lease) {
	commands := make([]command, len(leases))
	for i, l := range leases {
		commands[i] = command{releaseScript, s.keys.forEntry(l.Key), []any{l.Value}}
	}
	_, _ = s.conn.Call(ctx, commands...)
}
