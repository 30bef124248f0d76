package memcachetier

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/defter/defter/internal/fleet"
)

// A journal is a numbered sequence of messages: a counter, and an item for each message. It is named by the
// counter's key. A writer takes its numbers with incr, and then stores the messages.
//
// A counter starts at a random number. If Memcached loses it, the next one is therefore far from any that a
// reader remembers, and the reader knows that it cannot catch up.
type journal string

const (
	// A counter has 19 digits, and room to count without gaining another.
	leastCount = 1e18
	// maxBehind is the most messages that a reader catches up on.
	maxBehind = 10_000
	// messageWait is how long a reader waits for a message whose number is taken. It may be on its way, or
	// its writer may have died, or Memcached may have evicted it.
	messageWait = 50 * time.Millisecond
)

func (j journal) counter() string { return string(j) }

func (j journal) message(n int64) string { return string(j) + ":" + strconv.FormatInt(n, 10) }

func (j journal) seed() seed {
	return seed{j.counter(), strconv.FormatInt(leastCount+rand.Int64N(7*leastCount), 10), never, func(count string) bool { return parseCount(count) != 0 }}
}

func (j journal) countIn(found items) int64 { return parseCount(found.text(j.counter())) }

// parseCount returns 0 for a counter that is missing or damaged.
func parseCount(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < leastCount {
		return 0
	}
	return n
}

// write appends messages to the journal. It succeeds if every reader will see them, or know that it has not.
func (s *store) write(ctx context.Context, j journal, messages [][]byte) error {
	replies, err := s.conn.Call(ctx, command{verb: incr, item: memcache.Item{Key: j.counter()}, by: uint64(len(messages))})
	if err != nil || !replies[0].ok { // a reader will find the counter missing too, or begun again
		return err
	}
	first := int64(replies[0].count) - int64(len(messages)) + 1
	commands := make([]command, len(messages))
	for i, message := range messages {
		commands[i] = on(set, j.message(first+int64(i))).holding(message, seconds(s.maxLag+s.tokenSlack))
	}
	_, err = s.conn.Call(ctx, commands...)
	if s.conn.Driver.IsFull(err) { // readers will miss the message, as they do one that is too large
		return nil
	}
	return err
}

// readSince gives each message after a number to read, in no order. It returns the journal's present count,
// and whether those were all the messages up to it.
func (s *store) readSince(ctx context.Context, j journal, since int64, read func(message []byte)) (now int64, whole bool, err error) {
	found, err := s.obtain(ctx, j.seed())
	if err != nil {
		return 0, false, err
	}
	now = j.countIn(found)
	if since == 0 || now < since || now-since > maxBehind {
		return now, false, nil
	}
	var missing []string
	for n := range now - since {
		missing = append(missing, j.message(since+1+n))
	}

	giveUp := time.Now().Add(min(messageWait, s.maxLag/4))
	for pause := time.Millisecond; ; pause *= 2 {
		late := time.Now().After(giveUp)
		found, err := s.get(ctx, missing...)
		if err != nil {
			return 0, false, err
		}
		for _, item := range found {
			read(item.Value)
		}
		missing = slices.DeleteFunc(missing, func(key string) bool { return found[key] != nil })
		if len(missing) == 0 || late {
			return now, len(missing) == 0, nil
		}
		fleet.Sleep(ctx, min(pause, time.Until(giveUp)))
	}
}

func (s *store) Announce(ctx context.Context, messages [][]byte) error {
	return s.write(ctx, s.keys.announcements, messages)
}

// Stamp uses a journal of its own, so that a load need not read every write that was made while it ran.
func (s *store) Stamp(ctx context.Context, tags []string) error {
	return s.write(ctx, s.keys.stamps, s.Announcements(fleet.Invalidation{Kind: fleet.OfTags, Names: tags}))
}

func (s *store) CheckStamps(ctx context.Context, drafts []*fleet.Draft) error {
	stamped, understood := make(map[string]bool), true
	_, whole, err := s.readSince(ctx, s.keys.stamps, drafts[0].Lease.Since.Count, func(message []byte) {
		_, inv := fleet.DecodeAnnouncement(message)
		understood = understood && inv.Kind == fleet.OfTags
		for _, tag := range inv.Names {
			stamped[tag] = true
		}
	})
	if err != nil {
		return err
	}
	for _, d := range drafts {
		concerned := d.AnyTag && len(stamped) > 0 || slices.ContainsFunc(d.Tags, func(tag string) bool { return stamped[tag] })
		d.Outdated = concerned || !whole || !understood
	}
	return nil
}
