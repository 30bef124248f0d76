package pagecache

import (
	"container/list"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync/atomic"
	"time"
)

// A render is one run of the handler, on the goroutine of the visitor it is for. A response that can
// be shared is held back until it is complete, or flushed. Any other ends the flight, and passes through.
type render struct {
	visit
	load    *load           // nil once it has landed, or if there was none
	ctx     context.Context // the handler's
	handled *http.Request   // the handler's
	began   time.Time
	outer   http.Header // as outer middleware left it
	urlTag  string
	tags    tagSet

	rewritten  bool // the handler does not see the visitor's own conditions
	validating bool // it sees those of the stored page

	status    int
	header    http.Header // as it was when the status was written
	recording bool        // the response may yet be stored
	body      []byte      // what has been recorded
	spill     io.Writer   // where the body goes; nil while it is held back
	patience  *time.Timer // from the first flush; see streamPatience
	cutShort  atomic.Bool // see renderContext
	readValue atomic.Bool // the handler found a value in the context; see mayHoldToken

	unanswered bool          // the handler returned without a status, and left the stored page in doubt
	running    *list.Element // nil once the render is counted in the statistics
}

// render runs the handler. With a load, which this visitor leads, the response may be stored.
func (v *visit) render(l *load) {
	rn := &render{visit: *v, load: l, ctx: v.r.Context(), began: time.Now(), outer: v.w.Header().Clone()}
	rn.running = v.cache.stats.beginRender(rn.began)
	defer rn.end()
	if v.waited {
		rn.fwd += notCollapsed
	}
	rn.validating = v.stored != nil && v.stored.canValidate() && v.mayStore() && (l == nil || !l.inDoubt)
	shared := l != nil && v.expectsToShare()
	rn.rewritten = shared && !v.partial || rn.validating

	r := v.r
	if l != nil || rn.rewritten {
		if shared {
			var release func()
			rn.ctx, release = l.shield(rn.ctx)
			defer release()
		}
		rn.urlTag = urlTag(sentURL(r))
		r = r.Clone(renderContext{rn.ctx, rn})
	}
	rn.handled = r
	if l != nil && !v.partial {
		r.Header.Del("Range")
		r.Header.Del("If-Range")
	}
	if rn.validating {
		v.stored.askIfChanged(r.Header)
	} else if rn.rewritten {
		validators{}.askIfChanged(r.Header)
	}

	w := &writer{ResponseWriter: v.w, route: rn.route, flush: rn.flush, stream: rn.stream}
	answered := w.run(v.next, r, rn.fwd)
	if rn.recording && errors.Is(rn.ctx.Err(), context.DeadlineExceeded) {
		rn.pause(nil)
	}
	switch {
	case !answered && r.Method == http.MethodHead:
		rn.checkHead(canonical(rn.w.Header()))
	case !answered && rn.stored == nil:
		rn.decline()
	case !answered: // it may have failed, so the stored page stays until a status says otherwise
		rn.unanswered = true
		rn.pause(nil)
	case w.recanted || rn.cutShort.Load():
		rn.count(errFailed)
		rn.fail(nil)
		rn.stream()
	case rn.recording:
		rn.finish()
	}
	rn.count(nil)
}

// end does what a panic left undone, so that it goes on its way and strands no one.
func (rn *render) end() {
	if rn.running != nil {
		rn.fail(nil)
	}
	rn.land(nil)
	rn.count(errPanicked)
	if rn.handled != nil {
		setPattern(rn.r, rn.handled.Pattern)
	}
	if rn.recording && rn.spill == nil {
		rn.spill = io.Discard
	}
	rn.recording = false
}

// count ends the render as far as the statistics go, unless that is done.
func (rn *render) count(err error) {
	running := rn.running
	if running == nil {
		return
	}
	rn.running = nil
	if err == nil && (rn.status >= http.StatusInternalServerError || isFailure(rn.status)) {
		err = errFailed
	}
	rn.cache.stats.endRender(running, rn.key.resource, err)
}

// route decides, from the status and header, where the body goes.
func (rn *render) route(status int) io.Writer {
	rn.status, rn.header = status, rn.w.Header().Clone()
	setPattern(rn.r, rn.handled.Pattern)
	rn.cutShort.Store(false) // no body has been copied yet
	h := canonical(rn.header)
	switch {
	case status == http.StatusNotModified && rn.validating:
		rn.revalidated(h)
		return io.Discard
	case status == http.StatusOK && rn.r.Method == http.MethodHead:
		rn.checkHead(h)
	case isFailure(status):
		rn.fail(h)
		if rn.mayServeOnFailure() {
			rn.count(nil)
			reset(rn.w.Header(), rn.outer)
			rn.stored.reuse(rn.w, rn.r, time.Now(), rn.fwd+fwdStatus(status)+detailStaleIfError)
			return io.Discard
		}
	case rn.unanswered && rn.cache.holds(rn.key, rn.stored):
		rn.cache.drop(rn.key)
	case rn.partial:
		rn.judgeRange(status, h)
	case rn.mayRecord(status, h, declaredLength(h)):
		rn.recording = true
		return rn
	}
	rn.decline()
	return rn.pass()
}

func (rn *render) mayRecord(status int, h http.Header, length int64) bool {
	return rn.load != nil && !isStream(h) && length <= rn.cache.cfg.MaxBodyBytes && rn.admit(status, h) != nil
}

// checkHead drops the stored page if the answer to a HEAD shows that it is outdated.
func (rn *render) checkHead(h http.Header) {
	if rn.stored != nil && rn.stored.contradictedBy(h) {
		rn.cache.drop(rn.key)
	}
}

// Write takes the body of a response that was recorded, at least at first.
func (rn *render) Write(p []byte) (int, error) {
	if rn.recording && int64(len(rn.body)+len(p)) > rn.cache.cfg.MaxBodyBytes {
		rn.stream()
	}
	switch {
	case !rn.recording:
		return rn.spill.Write(p)
	case rn.status == http.StatusNoContent && len(p) > 0:
		return 0, http.ErrBodyNotAllowed
	}
	rn.body = append(rn.body, p...)
	if rn.spill == nil {
		return len(p), nil
	}
	n, err := rn.spill.Write(p)
	err = rn.excuse(err)
	if err != nil {
		return n, err
	}
	return len(p), nil
}

// stream gives up on sharing the response, and sends whatever was held back.
func (rn *render) stream() {
	rn.decline()
	if rn.recording && rn.spill == nil {
		rn.release()
	}
	rn.recording, rn.body = false, nil
	rn.count(nil)
}

// release sends what was held back.
func (rn *render) release() {
	h := rn.w.Header()
	trailers := trailersIn(h)
	reset(h, rn.header)
	rn.spill = rn.pass()
	if len(rn.body) > 0 {
		_, _ = rn.spill.Write(rn.body) // the handler's next write meets the same error
	}
	maps.Copy(h, trailers)
}

// pass sends the header as the handler wrote it, and returns where the body goes.
func (rn *render) pass() io.Writer {
	rn.count(nil)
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

// land ends the flight, unless it has ended.
func (rn *render) land(p *page) {
	l := rn.load
	if l == nil {
		return
	}
	if rn.ctx.Err() != nil { // the handler was told to stop, so whatever it wrote may be cut short
		p = nil
	}
	if n, refreshing := rn.w.(*nobody); refreshing && n.abandoned.Load() {
		p = nil
	}
	if rn.patience != nil {
		rn.patience.Stop()
	}
	rn.load = nil
	l.land(p)
}

// decline ends the flight, unless it has ended, with nothing to share.
func (rn *render) decline() {
	if rn.load != nil {
		rn.land(newMarker(rn.found, rn.urlTag))
	}
}
