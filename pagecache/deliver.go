package pagecache

import (
	"bytes"
	"io"
	"net/http"
	"slices"
)

// finish stores a response that was recorded to its end, and sends it if it was held back.
func (rn *render) finish() {
	h := canonical(rn.header)
	if n := declaredLength(h); n >= 0 && n != int64(len(rn.body)) {
		rn.fail(nil)
	}
	if rn.load == nil || len(trailersIn(rn.w.Header())) > 0 {
		rn.stream()
		return
	}
	if rn.spill == nil {
		rn.deliver(rn.status, h, bytes.Clone(rn.body), nil)
		return
	}
	setDate(h)
	if !rn.headerIsFinal(len(rn.body) > 0 && rn.spill != io.Discard) {
		rn.decline()
		return
	}
	rn.offer(rn.admit(rn.status, h), h, bytes.Clone(rn.body), nil)
}

// revalidated answers with the stored page, updated by the header of a 304 (RFC 9111, 4.3.4).
func (rn *render) revalidated(notModified http.Header) {
	old, h := rn.stored, canonical(rn.outer)
	updates := without(editsBetween(h, notModified), bodyFields...)
	if etag := notModified.Get("Etag"); etag != "" && old.etag != "" && !sameETag(etag, old.etag) {
		rn.decline() // the 304 speaks of another version, so it must not renew this one
		updates = without(updates, "Etag")
	}
	kept := without(slices.Clone(old.edits), "Date")
	for _, e := range updates {
		kept = without(kept, e.name)
	}
	apply(append(kept, updates...), h)
	old.keepVary(h) // the body still depends on those fields, whatever the 304 says
	rn.deliver(old.status, h, old.body, old.tags)
}

// deliver offers a complete response to the flight, and sends it to this visitor. The header goes
// first, because outer middleware may add to it on its way out, as session managers do with their cookie.
// The body goes last, so that a slow visitor holds no one up.
func (rn *render) deliver(status int, h http.Header, body []byte, oldTags []string) {
	rn.count(nil)
	setDate(h)
	params, v := rn.fwd, validatorsOf(h)
	if rn.status != status || status == http.StatusOK && (v.heldBy(rn.r.Header) || asksForBytes(rn.r.Header)) {
		params += fwdStatus(rn.status)
	}
	var p *page
	if rn.load != nil {
		p = rn.admit(status, h)
	}
	if p != nil && rn.expectsToStore() {
		params += wasStored
	}
	sent := rn.w.Header()
	reset(sent, h)
	declareLength(sent, canonical(rn.outer), status, body)
	report(sent, params)
	w := &afterHeader{rn.w, &rn.visit, func(final bool) {
		if final {
			rn.offer(p, h, body, oldTags)
		}
		rn.decline()
	}}
	send(w, rn.r, status, v, body)
	w.settle(false)
}

// offer ends the flight with p, which admit made of h and which may be nil. The header has been sent.
func (rn *render) offer(p *page, h http.Header, body []byte, oldTags []string) {
	if selectors, ok := rn.audience(canonical(rn.w.Header())); ok && p != nil {
		// Outer middleware may narrow the audience, but not widen it.
		p.selectors = mergeSelectors(p.selectors, selectors)
		p.edits, p.body, p.pattern = storedEdits(canonical(rn.outer), h), body, rn.handled.Pattern
		p.tags = rn.tags.union(append([]string{rn.urlTag}, oldTags...))
		rn.cache.learnVary(rn.key, p, rn.r.Header)
		rn.next.noteRendered()
		rn.land(p)
	}
	rn.decline()
}

// expectsToStore is for Cache-Status, which leaves before the outcome is known. After a response that
// could not be shared, it promises nothing.
func (rn *render) expectsToStore() bool {
	return rn.load.awaited() && rn.ctx.Err() == nil && (rn.found == nil || !rn.found.isMarker())
}
