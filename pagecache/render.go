package pagecache

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A render is one run of the handler, on the goroutine of the visitor it is for. A response that can
// be shared is held back until it is complete. Any other ends the flight, and passes through.
type render struct {
	visit
	flight *flight         // nil once it has landed, or if there was none
	ctx    context.Context // the handler's
	began  time.Time
	outer  http.Header // as outer middleware left it
	urlTag string
	tags   tagSet

	rewritten  bool // the handler does not see the visitor's own conditions
	validating bool // it sees those of the stored page

	status  int
	header  http.Header // as it was when the status was written
	holding bool
	body    []byte    // what is held back
	spill   io.Writer // where the rest goes, once it no longer is
}

type renderKey struct{}

// renderOf returns the render that ctx belongs to, or nil.
func renderOf(ctx context.Context) *render {
	rn, _ := ctx.Value(renderKey{}).(*render)
	return rn
}

// render runs the handler. With a flight, which this visitor leads, the response may be stored.
func (v *visit) render(f *flight) {
	rn := &render{visit: *v, flight: f, ctx: v.r.Context(), began: time.Now(), outer: v.w.Header().Clone()}
	defer rn.land(nil) // a panic goes on its way, and strands no one
	if v.waited {
		rn.fwd += notCollapsed
	}
	rn.validating = v.stored != nil && v.stored.canValidate() && v.wantsWholePage()
	shared := f != nil && v.expectsToShare()
	rn.rewritten = shared || rn.validating

	r := v.r
	if f != nil || rn.rewritten {
		if shared {
			var release func()
			rn.ctx, release = f.shield(rn.ctx)
			defer release()
		}
		rn.urlTag = urlTag(sentURL(r))
		r = r.Clone(context.WithValue(rn.ctx, renderKey{}, rn))
	}
	if rn.validating {
		v.stored.askIfChanged(r.Header)
	} else if rn.rewritten {
		validators{}.askIfChanged(r.Header)
	}

	w := &writer{ResponseWriter: v.w, visitor: v.r.Context(), route: rn.route, stream: rn.stream}
	w.run(v.next, r)
	if rn.holding {
		rn.finish()
	}
}

// route decides, from the status and header, where the body goes.
func (rn *render) route(status int) io.Writer {
	rn.status, rn.header = status, rn.w.Header().Clone()
	h := canonical(rn.header)
	switch {
	case status == http.StatusNotModified && rn.validating:
		rn.revalidated(h)
		return io.Discard
	case status == http.StatusOK && rn.r.Method == http.MethodHead:
		if rn.stored != nil && rn.stored.contradictedBy(h) {
			rn.cache.pages.Delete(rn.key)
		}
	case isFailure(status):
		rn.land(nil)
		if rn.mayServeOnFailure() {
			reset(rn.w.Header(), rn.outer)
			rn.stored.reuse(rn.w, rn.r, time.Now(), rn.fwd+fwdStatus(status)+detailStaleIfError)
			return io.Discard
		}
	case rn.flight != nil && !isStream(h) && declaredLength(h) <= rn.cache.cfg.MaxBodyBytes &&
		rn.cache.admit(rn.r, status, h, rn.began) != nil:
		rn.holding = true
		return rn
	}
	return rn.pass()
}

// Write takes the body of a response that was held back, at least at first.
func (rn *render) Write(p []byte) (int, error) {
	if rn.holding && int64(len(rn.body)+len(p)) > rn.cache.cfg.MaxBodyBytes {
		rn.stream()
	}
	switch {
	case !rn.holding:
		return rn.spill.Write(p)
	case rn.status == http.StatusNoContent && len(p) > 0:
		return 0, http.ErrBodyNotAllowed
	default:
		rn.body = append(rn.body, p...)
		return len(p), nil
	}
}

// stream gives up on sharing the response, and sends whatever was held back.
func (rn *render) stream() {
	rn.decline()
	if !rn.holding {
		return
	}
	rn.holding = false
	h := rn.w.Header()
	trailers := trailersIn(h)
	reset(h, rn.header)
	if rn.spill = rn.pass(); len(rn.body) > 0 {
		_, _ = rn.spill.Write(rn.body) // the handler's next write meets the same error
	}
	maps.Copy(h, trailers)
	rn.body = nil
}

// pass sends the header of a response that is for this visitor alone, and returns where its body goes.
func (rn *render) pass() io.Writer {
	rn.decline()
	// The handler could not judge conditions that it did not see.
	if rn.rewritten && rn.status == http.StatusOK && validatorsOf(canonical(rn.header)).heldBy(rn.r.Header) {
		report(rn.w.Header(), rn.fwd+fwdStatus(rn.status))
		sendNotModified(rn.w)
		_ = http.NewResponseController(rn.w).Flush() // the visitor need not wait for a body that is dropped
		return io.Discard
	}
	report(rn.w.Header(), rn.fwd)
	rn.w.WriteHeader(rn.status)
	return rn.w
}

// finish stores and sends a response that was held back to its end.
func (rn *render) finish() {
	h := canonical(rn.header)
	if n := declaredLength(h); n >= 0 && n != int64(len(rn.body)) {
		rn.land(nil)
	}
	if rn.flight == nil || len(trailersIn(rn.w.Header())) > 0 {
		rn.stream()
		return
	}
	rn.deliver(rn.status, h, bytes.Clone(rn.body), nil)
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
	if _, ok := h["Date"]; !ok {
		h.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	params, v := rn.fwd, validatorsOf(h)
	if rn.status != status || status == http.StatusOK && v.heldBy(rn.r.Header) {
		params += fwdStatus(rn.status)
	}
	var p *page
	if rn.flight != nil {
		p = rn.cache.admit(rn.r, status, h, rn.began)
	}
	if p != nil && rn.expectsToStore() {
		params += wasStored
	}
	outer, sent := canonical(rn.outer), rn.w.Header()
	reset(sent, h)
	declareLength(sent, outer, status, body)
	report(sent, params)
	wantsBody := sendHeader(rn.w, rn.r, status, v)

	if selectors, ok := audience(rn.r, canonical(sent)); ok && p != nil {
		// Outer middleware may narrow the audience, but not widen it.
		p.selectors = mergeSelectors(p.selectors, selectors)
		p.edits, p.body = storedEdits(outer, h), body
		p.tags = rn.tags.union(append([]string{rn.urlTag}, oldTags...))
		rn.cache.learnVary(rn.key, p, rn.r.Header)
		rn.land(p)
	}
	rn.decline()
	if wantsBody {
		_, _ = rn.w.Write(body) // it fails only when the visitor has left
	}
}

// expectsToStore is for Cache-Status, which leaves before the outcome is known. After a response that
// could not be shared, it promises nothing.
func (rn *render) expectsToStore() bool {
	return !rn.flight.ended() && rn.ctx.Err() == nil && (rn.found == nil || !rn.found.isMarker())
}

// land ends the flight, unless it has ended.
func (rn *render) land(p *page) {
	f := rn.flight
	if f == nil {
		return
	}
	if rn.ctx.Err() != nil { // the handler was told to stop, so whatever it wrote may be cut short
		p = nil
	}
	rn.flight = nil
	f.land(p)
}

// decline ends the flight, unless it has ended, with nothing to share.
func (rn *render) decline() {
	if rn.flight != nil {
		rn.land(newMarker(rn.found, rn.urlTag))
	}
}

// declaredLength returns Content-Length, or -1.
func declaredLength(h http.Header) int64 {
	n, err := strconv.ParseInt(h.Get("Content-Length"), 10, 64)
	if err != nil {
		return -1
	}
	return n
}

// trailersIn returns the trailers that a handler has set without announcing them.
func trailersIn(h http.Header) http.Header {
	trailers := http.Header{}
	for name, values := range h {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			trailers[name] = values
		}
	}
	return trailers
}
