package fleet

import (
	"context"
	"slices"
)

// read answers the requests whose records will do.
func (f *fetch) read(ctx context.Context, open []*request) error {
	if f.primed {
		f.primed = false
	} else if err := f.readRecords(ctx, open); err != nil {
		return err
	}
	tokens, err := f.readTokens(ctx, open)
	if err != nil {
		return err
	}
	for _, r := range open {
		f.accept(r, tokens)
	}
	return nil
}

func (f *fetch) readRecords(ctx context.Context, open []*request) error {
	readings, err := f.store.Read(ctx, namesOf(open))
	for i, found := range readings {
		f.examine(open[i], found)
	}
	return err
}

// readTokens returns the present tokens of the tags that the requests' records carry.
func (f *fetch) readTokens(ctx context.Context, open []*request) (map[string]string, error) {
	var tags []string
	for _, r := range open {
		if r.previous != nil {
			tags = append(tags, r.previous.tags...)
		}
	}
	if len(tags) == 0 {
		return nil, nil
	}
	slices.Sort(tags)
	tags = slices.Compact(tags)
	found, err := f.store.TagTokens(ctx, tags)
	tokens := make(map[string]string, len(found))
	for i, token := range found {
		tokens[tags[i]] = token
	}
	return tokens, err
}

// readDirect tries the first read of one key on its caller's goroutine, and reports whether a fetch
// can go on from it. A record with tags needs a second round trip, which it leaves to read.
func (f *fetch) readDirect(ctx context.Context, r *request) (conclusive bool) {
	if !f.readable() {
		return false
	}
	found, ok := f.Direct(ctx, r.name)
	if !ok {
		return false
	}
	f.examine(r, found)
	if len(r.tokens) == 0 {
		f.accept(r, nil)
	}
	// A record that seems due may have just been reloaded, and been given the life of the old one.
	return r.done || r.previous == nil || f.suffices(r)
}

// examine gives the request the entry that was found, unless it is unreadable, has ended, or its guard is gone.
func (m *Member) examine(r *request, found Reading) {
	var head string
	if found.Life != Missing {
		head = Head(found.Data)
	}
	seen := !r.asked.IsZero() && r.head == head
	if r.asked.IsZero() {
		r.firstHead = head
	}
	r.asked, r.head = found.Asked, head
	r.previous, r.tokens = nil, nil
	if found.Life == Missing {
		return
	}
	e, rec, err := m.decode(found)
	if err != nil && !seen {
		m.stats.note(&m.stats.unreadable, m.Config.Errorf("a record cannot be read: %w", err))
	}
	if err == nil && string(rec.Guard[:]) == found.Guard && !e.ended() {
		r.previous, r.tokens = e, rec.Tokens
	}
}

// accept answers the request with the entry that it has, if its tags still have these tokens and it is
// fresh enough.
func (f *fetch) accept(r *request, tokens map[string]string) {
	switch {
	case r.previous == nil:
	case !slices.EqualFunc(r.previous.tags, r.tokens, func(tag, token string) bool { return tokens[tag] == token }):
		r.previous = nil
	case f.suffices(r):
		f.stats.sharedHits.Add(1)
		f.answer(r, r.previous)
		f.noteAge(r)
	default:
		f.prolong(r)
	}
}
