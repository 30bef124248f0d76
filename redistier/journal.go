package redistier

import (
	"bytes"
	"context"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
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

func (m *member) onJournal(script *redis.Script, args ...any) command {
	return command{script, []string{m.keys.journal}, append([]any{nonce()}, args...)}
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
func (m *member) readJournal(ctx context.Context) (now position, follows bool, err error) {
	heard := m.heard.Load()
	replies, err := m.link.insist(ctx, m.onJournal(positionScript))
	if err != nil {
		return now, false, err
	}
	if now = positionIn(replies[0]); heard == nil || now.id != heard.id {
		return now, false, nil
	}
	if now.sent < heard.sent {
		m.backlog.add(invalidation{kind: ofAll})
		m.askRepair()
		m.applyUnattended(invalidation{kind: ofAll})
		return now, false, nil
	}
	return now, true, nil
}

// An announcement tells the fleet of an invalidation. On the channel it is
//
//	journal[16]  number  " "  version  kind  sender[16]  (length name)*
//
// with the number in decimal and each length a uvarint.
type announcement struct {
	at     position
	sender string
	invalidation
}

const announcementVersion = 1

func (m *member) announcements(inv invalidation) (commands []command) {
	batches := slices.Collect(slices.Chunk(inv.names, namesAtOnce))
	if inv.kind == ofAll {
		batches = [][]string{nil}
	}
	for _, names := range batches {
		body := append([]byte{announcementVersion, byte(inv.kind)}, m.id...)
		for _, name := range names {
			body = appendString(body, name)
		}
		commands = append(commands, m.onJournal(announceScript, m.keys.journal, body))
	}
	return commands
}

// decodeAnnouncement reads what it cannot understand, such as a later version, as a Clear.
func decodeAnnouncement(data []byte) announcement {
	unknown := announcement{invalidation: invalidation{kind: ofAll}}
	head, body, _ := bytes.Cut(data, []byte(" "))
	if len(head) <= tokenSize {
		return unknown
	}
	sent, err := strconv.ParseInt(string(head[tokenSize:]), 10, 64)
	if err != nil {
		return unknown
	}
	unknown.at = position{id: string(head[:tokenSize]), sent: sent}
	if len(body) < 2 || body[0] != announcementVersion {
		return unknown
	}

	in := reader{rest: body[2:]}
	a := announcement{unknown.at, string(in.take(tokenSize)), invalidation{kind: kind(body[1])}}
	for len(in.rest) > 0 {
		a.names = append(a.names, in.string())
	}
	if in.short || a.kind != ofKeys && a.kind != ofTags && a.kind != ofAll {
		return unknown
	}
	return a
}
