package writebehind

// The third stage of retry.go: writes that are set aside.

import (
	"cmp"
	"slices"
	"time"
)

func (r *retries) setAside(t *ticket) {
	t.refusals++
	if t.newerID != 0 {
		t.place = r.rewritten.PushBack(t)
	} else {
		t.place = r.aside.PushBack(t)
	}
	if time.Until(r.asideAt) <= 0 {
		r.asideAt = jittered(r.maxPause)
	}
}

// rewrite notes a write that is queued behind t.
func (r *retries) rewrite(t *ticket, id uint64, since time.Time) {
	t.newerID, t.newerSince = id, since
	if t.place != nil {
		r.aside.Remove(t.place)
		t.place = r.rewritten.PushBack(t)
	}
}

// takeRefused prefers a rewritten one, which is likelier to succeed, but lets none wait for ever.
func (r *retries) takeRefused() *ticket {
	from := &r.rewritten
	switch {
	case r.aside.Len() == 0:
	case r.rewritten.Len() == 0:
		from = &r.aside
	case front(&r.rewritten).newerID <= r.urgent:
	case r.drains > 0, time.Until(r.asideAt) <= 0:
		if front(&r.aside).failure.number < front(&r.rewritten).failure.number {
			from = &r.aside
		}
	}
	t := from.Remove(from.Front()).(*ticket)
	t.place = nil
	return t
}

func (r *retries) refusedLen() int { return r.aside.Len() + r.rewritten.Len() }

// overflow removes and returns a refused write if there are too many, so that they cannot fill the queue.
// It spares those with a newer write, which has yet to be tried.
func (r *retries) overflow() *ticket {
	if r.refusedLen() <= r.maxRefused || r.aside.Len() == 0 {
		return nil
	}
	r.dropped = r.aside.Remove(r.aside.Front()).(*ticket)
	return r.dropped
}

// refusal returns the error of a write with this id or an earlier one that is set aside, or is being
// retried in batch. It is nil if there is none.
func (r *retries) refusal(id uint64, batch []*ticket) error {
	upTo := func(t *ticket) bool { return t.refused() && t.id <= id }
	if i := slices.IndexFunc(batch, upTo); i >= 0 {
		return batch[i].failure.err
	}
	if t := cmp.Or(find(&r.aside, upTo), find(&r.rewritten, upTo)); t != nil {
		return t.failure.err
	}
	return nil
}
