package redistier

import (
	"context"
	"slices"
	"time"
)

// tokenSlack is how long a guard or a tag's token outlives the leases and records that depend on it.
const tokenSlack = time.Minute

// A lease is the right to store one key's record. Any write to the key, or Clear, takes it away.
type lease struct {
	key   string
	value string   // as Redis holds it: guard, owner, id
	since position // of the journal when it was granted; zero if the record can have no tags
}

func (l *lease) guard() string { return l.value[:tokenSize] }
func (l *lease) id() string    { return l.value[2*tokenSize:] }

func (l *lease) ownedBy(owner string) bool {
	return len(l.value) == 3*tokenSize && l.value[tokenSize:2*tokenSize] == owner
}

// A bid asks for a key's lease.
type bid struct {
	key    string
	head   string // of the record that was found wanting; the bid lapses if that has changed
	force  bool   // take the lease from its holder, and delete the record
	tagged bool   // the record may turn out to have tags
}

// leaseLife allows for the time that a large batch spends between one key's commands.
func (m *member) leaseLife(keys int) time.Duration {
	return m.cfg.Lease + time.Duration(keys)*100*time.Microsecond
}

// claim returns, for each bid, the lease that stands, whoever owns it. A lapsed bid's has no value.
func (m *member) claim(ctx context.Context, owner string, bids ...bid) ([]lease, error) {
	life := m.leaseLife(len(bids))
	commands := make([]command, len(bids), len(bids)+1)
	for i, b := range bids {
		commands[i] = command{claimScript, m.keys.entry(b.key), []any{owner, millis(life), millis(life + tokenSlack), b.head, b.force}}
	}
	if slices.ContainsFunc(bids, func(b bid) bool { return b.tagged }) {
		commands = append(commands, m.onJournal(positionScript))
	}
	replies, err := m.link.call(ctx, commands...)
	if err != nil {
		return nil, err
	}
	leases := make([]lease, len(bids))
	for i, b := range bids {
		leases[i].key = b.key
		leases[i].value, _ = replies[i].(string)
		if b.tagged {
			leases[i].since = positionIn(replies[len(bids)])
		}
	}
	return leases, nil
}

func (m *member) release(ctx context.Context, leases []lease) {
	commands := make([]command, len(leases))
	for i, l := range leases {
		commands[i] = command{releaseScript, m.keys.entry(l.key), []any{l.value}}
	}
	_, _ = m.link.call(context.WithoutCancel(ctx), commands...) // failing that, they expire
}

// millis rounds up, so that Redis keeps nothing for less than was asked.
func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
