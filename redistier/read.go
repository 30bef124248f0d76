package redistier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const missing, persistent = -2, -1 // what PTTL says of such keys

// A reading is what Redis holds for a key.
type reading struct {
	asked time.Time // Redis counted the life from later than this
	life  int64     // as PTTL gives it
	data  string
	guard string
}

// read answers the requests whose records will do.
func (f *fetch[V]) read(ctx context.Context, open []*request[V]) error {
	if f.primed {
		f.primed = false
	} else if err := f.readRecords(ctx, open); err != nil {
		return err
	}

	var tags []string
	for _, r := range open {
		if r.previous != nil {
			tags = append(tags, r.previous.tags...)
		}
	}
	tokens, err := f.tokensOf(ctx, tags, func(tag string) command {
		return command{script: tokenScript, keys: []string{f.keys.tag(tag)}}
	})
	if err != nil {
		return err
	}
	for _, r := range open {
		f.accept(r, tokens)
	}
	return nil
}

func (f *fetch[V]) readRecords(ctx context.Context, open []*request[V]) error {
	commands := make([]command, len(open))
	for i, r := range open {
		record, guard := f.keys.pair(r.key)
		commands[i] = command{script: readScript, keys: []string{record, guard}}
	}
	asked := time.Now()
	replies, err := f.link.call(ctx, commands...)
	for i, reply := range replies {
		f.examine(open[i], reading{asked, field[int64](reply, 0), field[string](reply, 1), field[string](reply, 2)})
	}
	return err
}

// readDirect tries the first read of one key on its caller's goroutine, and reports whether a fetch
// can go on from it. A record with tags needs a second round trip, which it leaves to read.
func (t *Tier[V]) readDirect(ctx context.Context, r *request[V]) (conclusive bool) {
	if !t.readable() {
		return false
	}
	record, guard := t.keys.pair(r.key)
	found, ok := t.link.direct.read(ctx, record, guard)
	if !ok {
		return false
	}
	if t.examine(r, found); len(r.tokens) == 0 {
		t.accept(r, nil)
	}
	// A record that seems due may have just been reloaded, and been given the life of the old one.
	return r.done || r.previous == nil || t.suffices(r)
}

// examine gives the request the entry that was found, unless it is unreadable or its guard is gone.
func (t *Tier[V]) examine(r *request[V], found reading) {
	var head string
	if found.life != missing {
		head = found.data[:min(len(found.data), headSize)]
	}
	seen := !r.asked.IsZero() && r.head == head
	if r.asked.IsZero() {
		r.firstHead = head
	}
	r.asked, r.head = found.asked, head
	if r.previous, r.tokens = nil, nil; found.life == missing {
		return
	}
	e, rec, err := t.decode(found.data, found.asked.Add(time.Duration(min(found.life, millis(4*maxLife)))*time.Millisecond))
	if err == nil && found.life == persistent {
		err = errors.New("it has no expiry")
	}
	if err != nil && !seen {
		t.stats.note(&t.stats.unreadable, fmt.Errorf("redistier: a record cannot be read: %w", err))
	}
	if err == nil && string(rec.guard[:]) == found.guard {
		r.previous, r.tokens = e, rec.tokens
	}
}

// accept answers the request with the entry that it has, if its tags still have these tokens and it is
// fresh enough.
func (t *Tier[V]) accept(r *request[V], tokens map[string]string) {
	switch {
	case r.previous == nil:
	case !slices.EqualFunc(r.previous.tags, r.tokens, func(tag, token string) bool { return tokens[tag] == token }):
		r.previous = nil
	case t.suffices(r):
		t.stats.sharedHits.Add(1)
		t.answer(r, r.previous)
	}
}

// suffices reports whether a valid record is fresh enough for the request.
func (t *Tier[V]) suffices(r *request[V]) bool {
	left := time.Until(r.previous.deadline)
	if left > t.localCfg.RefreshBefore || r.head != r.firstHead { // or it is the load that was waited for
		return true
	}
	// If L1 holds the key, this is a refresh, and the same record again would be no use.
	_, refreshing := t.local.Peek(r.key)
	return left > 0 && !refreshing
}
