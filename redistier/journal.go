package redistier

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/defter/defter/internal/fleet"
)

// A position is a point in the history of the journal: one Redis hash for each namespace, which numbers and
// logs announcements, and remembers when tags were invalidated. It is one key so that it is lost whole, if at
// all. Then, and on another primary, it begins again under another id.
type position struct {
	id   string
	sent int64 // announcements so far
	tick int64 // tag invalidations so far
}

// tickField is the journal's field that any tag invalidation stamps.
const tickField = "tick"

func (s *store) onJournal(script *redis.Script, args ...any) command {
	return command{script, []string{s.keys.journal}, append([]any{fleet.Nonce(), s.Keys.Type}, args...)}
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

// A reading is what an instance learns from the journal.
type reading struct {
	position
	asked          time.Time
	follows        bool     // from what the instance has heard
	missed         []string // the announcements in between, if they were asked for and the log has them all
	identity       string   // of the primary; empty or withheld if it does not tell
	earlierRelease bool     // one has just used the journal
}

// readJournal clears the namespace if the journal is behind what this instance has heard. Redis has then gone
// back in time with no change of identity, and may hold records that were deleted.
func (s *store) readJournal(ctx context.Context, withMissed bool) (reading, error) {
	ctx = s.Link.Insist(ctx)
	heard, asked := s.heard.Load(), time.Now()
	var since []any
	if withMissed && heard != nil {
		since = []any{heard.id, heard.sent}
	}
	replies, err := s.conn.Call(ctx, s.onJournal(positionScript, since...))
	if err != nil {
		return reading{}, err
	}
	reply, _ := replies[0].([]any)
	now := reading{position: positionIn(reply), asked: asked, identity: field[string](reply, 3), earlierRelease: field[int64](reply, 4) == 1}
	now.missed = texts(reply[min(5, len(reply)):])
	now.follows = heard != nil && now.id == heard.id
	if now.follows && now.sent < heard.sent {
		now.follows = false
		s.Distrust()
	}
	s.noteIdentity(ctx, now)
	return now, nil
}

// catchUp applies the announcements that L1 has missed, or empties it if the log lacks any. Only Follow's
// goroutine calls it.
func (s *store) catchUp(ctx context.Context) error {
	heard := s.heard.Load()
	now, err := s.readJournal(ctx, true)
	if err != nil {
		return err
	}
	switch {
	case heard == nil:
		s.DropL1()
	case !now.follows || heard.sent+int64(len(now.missed)) != now.sent:
		s.DropL1()
		s.CountResync()
	default:
		for _, announcement := range now.missed {
			s.Hear([]byte(announcement))
		}
	}
	s.heard.Store(new(now.position))
	s.Vouch(now.asked)
	return nil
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
	replies, err := s.conn.Call(ctx, commands...)
	if err == nil {
		s.Mixed.Store(slices.Contains(replies, any(int64(1))))
	}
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
