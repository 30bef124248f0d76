package redistier

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/defter/defter/internal/fleet"
)

// A position is a point in the history of the journal: one Redis hash for each namespace, which counts
// announcements and remembers when tags were invalidated. It is one key so that it is lost whole, if
// at all, and then begins again under another id.
type position struct {
	id   string
	sent int64 // announcements so far
	tick int64 // tag invalidations so far
}

// tickField is the journal's field that any tag invalidation stamps.
const tickField = "tick"

func (s *store) onJournal(script *redis.Script, args ...any) command {
	return command{script, []string{s.keys.journal}, append([]any{fleet.Nonce()}, args...)}
}

func positionIn(reply any) position {
	return position{field[string](reply, 0), field[int64](reply, 1), field[int64](reply, 2)}
}

func stripesOf(tags []string) []any {
	stripes := make([]any, len(tags))
	for i, tag := range tags {
		stripes[i] = stripeOf(tag)
	}
	return stripes
}

// readJournal returns the journal's position, and whether it follows from what this instance has heard.
//
// If it is behind, Redis has gone back in time, to a snapshot or to a replica that lagged, and may
// hold records that were deleted. The namespace is then cleared.
func (s *store) readJournal(ctx context.Context) (now position, follows bool, err error) {
	heard := s.heard.Load()
	replies, err := s.conn.Call(s.Link.Insist(ctx), s.onJournal(positionScript))
	if err != nil {
		return now, false, err
	}
	now = positionIn(replies[0])
	if heard == nil || now.id != heard.id {
		return now, false, nil
	}
	if now.sent < heard.sent {
		s.Backlog.Add(fleet.Invalidation{Kind: fleet.OfAll})
		s.AskRepair()
		s.DropL1()
		return now, false, nil
	}
	return now, true, nil
}

func (s *store) Stamp(ctx context.Context, tags []string) error {
	var commands []command
	for tags := range slices.Chunk(tags, fleet.NamesAtOnce) {
		commands = append(commands, s.onJournal(stampScript, stripesOf(tags)...))
	}
	_, err := s.conn.Call(ctx, commands...)
	return err
}

func (s *store) CheckStamps(ctx context.Context, drafts []*fleet.Draft) error {
	commands := make([]command, len(drafts))
	for i, d := range drafts {
		args := append([]any{d.Lease.Since.Journal, d.Lease.Since.Count}, stripesOf(d.Tags)...)
		if d.AnyTag {
			args = append(args, tickField)
		}
		commands[i] = s.onJournal(sparedScript, args...)
	}
	replies, err := s.conn.Call(ctx, commands...)
	for i, reply := range replies {
		drafts[i].Outdated = reply != int64(1)
	}
	return err
}

func (s *store) Announce(ctx context.Context, messages [][]byte) error {
	commands := make([]command, len(messages))
	for i, message := range messages {
		commands[i] = s.onJournal(announceScript, s.keys.journal, message)
	}
	_, err := s.conn.Call(ctx, commands...)
	return err
}

// splitPayload takes apart what announceScript publishes:
//
//	journal[16]  number  " "  announcement
//
// with the number in decimal. What it cannot understand gives no announcement, which is read as a Clear.
func splitPayload(payload string) (at position, announcement []byte) {
	head, body, _ := strings.Cut(payload, " ")
	if len(head) <= fleet.TokenSize {
		return at, nil
	}
	sent, err := strconv.ParseInt(head[fleet.TokenSize:], 10, 64)
	if err != nil {
		return at, nil
	}
	return position{id: head[:fleet.TokenSize], sent: sent}, []byte(body)
}
