package redistier

import (
	"context"
	"maps"
	"slices"
	"time"
)

// handover is the least time that a record stays in Redis. It lets the instances that waited for a
// load have its result, even one that is not to be cached.
const handover = 500 * time.Millisecond

// A draft is a record on its way to Redis.
type draft struct {
	record
	lease    lease
	deadline time.Time
	window   time.Duration // how long past the deadline some L1 may reload it
	anyTag   bool          // it names no tags, but the invalidation of any may concern it

	outdated, stored bool
}

// life returns how long Redis should keep the record from now, and how much of that is grace.
func (d *draft) life() (life, grace time.Duration) {
	fresh := time.Duration(millis(max(time.Until(d.deadline), -maxLife))) * time.Millisecond
	life = time.Duration(millis(max(fresh+d.window, handover))) * time.Millisecond
	return life, life - fresh
}

// commit stores each draft whose lease stands and whose tags were not invalidated since it was
// granted, and marks the others outdated.
//
// A tag lies in another slot than its members, so there is no one script for this:
//
//	commit                           InvalidateTag
//	a. takes the tag's token         1. stamps the journal
//	b. looks for a stamp             2. deletes the tag's token
//	c. stores, with the token
//
// If 1 comes before b, the draft is turned away. Otherwise 2 comes after a, and the record names a
// token that is gone.
func (m *member) commit(ctx context.Context, drafts ...*draft) error {
	if err := m.joinTags(ctx, drafts); err != nil {
		return err
	}
	if err := m.checkStamps(ctx, drafts); err != nil {
		return err
	}
	var sent []*draft
	var commands []command
	for _, d := range drafts {
		if d.outdated {
			continue
		}
		life, grace := d.life()
		d.id, d.grace = recordID(d.lease.id(), life), grace
		copy(d.guard[:], d.lease.guard())
		args := []any{d.lease.value, d.encode(), millis(life), millis(life + tokenSlack)}
		sent, commands = append(sent, d), append(commands, command{commitScript, m.keys.entry(d.lease.key), args})
	}
	replies, err := m.link.call(ctx, commands...)
	for i, reply := range replies {
		sent[i].stored = reply == int64(1)
		sent[i].outdated = !sent[i].stored
	}
	return err
}

// joinTags gives the drafts their tags' tokens, and makes those outlive the records.
func (m *member) joinTags(ctx context.Context, drafts []*draft) error {
	lives := make(map[string]time.Duration)
	for _, d := range drafts {
		life, _ := d.life()
		for _, tag := range d.tags {
			lives[tag] = max(lives[tag], life+tokenSlack)
		}
	}
	tokens, err := m.tokensOf(ctx, slices.Collect(maps.Keys(lives)), func(tag string) command {
		return command{joinScript, []string{m.keys.tag(tag)}, []any{nonce(), millis(lives[tag])}}
	})
	for _, d := range drafts {
		for _, tag := range d.tags {
			d.tokens = append(d.tokens, tokens[tag])
		}
	}
	return err
}

// tokensOf runs a script that returns a token, once for each tag.
func (m *member) tokensOf(ctx context.Context, tags []string, ask func(tag string) command) (map[string]string, error) {
	if len(tags) == 0 {
		return nil, nil
	}
	tags = slices.Compact(slices.Sorted(slices.Values(tags)))
	commands := make([]command, len(tags))
	for i, tag := range tags {
		commands[i] = ask(tag)
	}
	replies, err := m.link.call(ctx, commands...)
	tokens := make(map[string]string, len(replies))
	for i, reply := range replies {
		tokens[tags[i]], _ = reply.(string)
	}
	return tokens, err
}

func (m *member) checkStamps(ctx context.Context, drafts []*draft) error {
	var asked []*draft
	var commands []command
	for _, d := range drafts {
		fields := stripesOf(d.tags)
		if d.anyTag {
			fields = append(fields, tickField)
		}
		if len(fields) > 0 {
			args := append([]any{d.lease.since.id, d.lease.since.tick}, fields...)
			asked, commands = append(asked, d), append(commands, m.onJournal(sparedScript, args...))
		}
	}
	replies, err := m.link.call(ctx, commands...)
	for i, reply := range replies {
		asked[i].outdated = reply != int64(1)
	}
	return err
}
