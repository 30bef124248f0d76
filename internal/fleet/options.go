package fleet

import (
	"slices"
	"time"

	"github.com/defter/defter"
)

// entryFor makes an entry of the request's answer.
func (f *fetch) entryFor(r *request) entry {
	e := f.newEntry(r.value, r.err, f.optionsOf(r))
	if f.plain && r.previous != nil && r.err == nil {
		e.ownTTL = r.previous.ownTTL
	}
	return e
}

func (f *fetch) mayHaveTags(r *request) bool { return !f.plain || len(f.optionsOf(r).Tags) > 0 }

// optionsOf returns the loader's options. For a plain loader they are those of the entry that it replaces: the
// record's or, if the server has lost that, L1's.
func (f *fetch) optionsOf(r *request) defter.Options {
	if !f.plain {
		return r.opts
	}
	if e := r.previous; e != nil {
		opts := defter.Options{Tags: e.tags, Pinned: e.pinned, NotAfter: e.notAfter, RefreshAfter: e.refreshAfter, Weight: f.keptWeight(e.weight)}
		if e.ownTTL {
			opts.ExpiresAt = time.Now().Add(e.life) // which has had its jitter
		}
		return opts
	}
	var opts defter.Options
	if h := r.held; h != nil {
		opts = defter.Options{Pinned: h.Pinned, NotAfter: h.NotAfter, Weight: f.keptWeight(h.Weight)}
		opts.Tags = slices.DeleteFunc(slices.Clone(h.Tags), func(tag string) bool { return tag == unknownTags })
	}
	if r.asked.IsZero() {
		opts.Tags = append(opts.Tags, unknownTags)
	}
	return opts
}

func (m *Member) keptWeight(old int64) int64 {
	if m.localCfg.KeepsWeight {
		return old
	}
	return 0
}
