package fleet

import (
	"context"
	"maps"
	"slices"
	"time"
)

// Handover is the least time that a record stays on the server. It lets the instances that waited for a
// load have its result, even one that is not to be cached.
const Handover = 500 * time.Millisecond

// A Draft is a record on its way to the server.
type Draft struct {
	Record
	Lease  Lease
	AnyTag bool // it names no tags, but the invalidation of any may concern it

	// Its outcome. None is set if the server could not be asked.
	Stored   bool
	Outdated bool  // a write has overtaken it
	Refused  error // the server does not take a record of its size

	ownTTL   bool
	deadline time.Time
	window   time.Duration // how long past the deadline some L1 may reload it
}

// life returns how long the server should keep the record from now, and how much of that is grace.
func (d *Draft) life() (life, grace time.Duration) {
	fresh := time.Duration(Millis(max(time.Until(d.deadline), -MaxLife))) * time.Millisecond
	life = time.Duration(Millis(max(fresh+d.window, Handover))) * time.Millisecond
	return life, life - fresh
}

// Seal returns the record's bytes, and how long the server should keep them from now.
func (d *Draft) Seal() (data []byte, life time.Duration) {
	life, d.Grace = d.life()
	d.ID = recordID(d.Lease.Value, life)
	if d.ownTTL {
		copy(d.ID[ownTTLAt:], ownTTLMark)
	}
	d.Expires = d.deadline.Add(d.Grace)
	copy(d.Guard[:], d.Lease.Guard)
	return d.Encode(), life
}

// commit stores each draft whose lease stands and whose tags were not invalidated since it was
// granted, and marks the others outdated.
//
// A tag may lie on another node than its members, so this cannot be one atomic step:
//
//	commit                           InvalidateTag
//	a. takes the tag's token         1. stamps the journal
//	b. looks for a stamp             2. deletes the tag's token
//	c. stores, with the token
//
// If 1 comes before b, the draft is turned away. Otherwise 2 comes after a, and the record names a
// token that is gone.
func (m *Member) commit(ctx context.Context, drafts ...*Draft) error {
	if err := m.joinTags(ctx, drafts); err != nil {
		return err
	}
	tagged := slices.DeleteFunc(slices.Clone(drafts), func(d *Draft) bool { return len(d.Tags) == 0 && !d.AnyTag })
	if len(tagged) > 0 {
		if err := m.store.CheckStamps(ctx, tagged); err != nil {
			return err
		}
	}
	return m.store.Put(ctx, slices.DeleteFunc(slices.Clone(drafts), func(d *Draft) bool { return d.Outdated }))
}

// joinTags gives the drafts their tags' tokens, and makes those outlive the records.
func (m *Member) joinTags(ctx context.Context, drafts []*Draft) error {
	lives := make(map[string]time.Duration)
	for _, d := range drafts {
		life, _ := d.life()
		for _, tag := range d.Tags {
			lives[tag] = max(lives[tag], life+TokenSlack)
		}
	}
	if len(lives) == 0 {
		return nil
	}
	tags := slices.Sorted(maps.Keys(lives))
	tokens, err := m.store.JoinTags(ctx, tags, lives)
	if err != nil {
		return err
	}
	for _, d := range drafts {
		for _, tag := range d.Tags {
			i, _ := slices.BinarySearch(tags, tag)
			d.Tokens = append(d.Tokens, tokens[i])
		}
	}
	return nil
}
