package pagecache

import (
	"net/http"
	"time"
)

// leastPause follows a failed render. During a pause, a page that may be served stale is not rendered.
const leastPause = time.Second

// isFailure reports whether status speaks of the origin's trouble, and not of the page.
func isFailure(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests ||
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

// fail ends a render that has failed, and leaves the stored page. The header h is canonical, or nil.
func (rn *render) fail(h http.Header) {
	rn.pause(h)
	rn.land(nil)
}

func (rn *render) pause(h http.Header) {
	if rn.stored != nil {
		rn.stored.pausedUntil.Store(int64(rn.stored.age(time.Now()) + max(leastPause, retryAfter(h))))
	}
}

func retryAfter(h http.Header) time.Duration {
	if date, ok := parseDate(h["Retry-After"]); ok {
		return min(time.Until(date), maxDelta)
	}
	return parseSeconds(h.Get("Retry-After"))
}

func (p *page) paused(now time.Time) bool { return p.age(now) < time.Duration(p.pausedUntil.Load()) }

// mayServeOnFailure reports whether stale-if-error applies. It never does to an invalidated page.
func (v *visit) mayServeOnFailure() bool {
	return v.stored != nil && v.stored.coversFailure(v.asked, time.Now()) && v.cache.holds(v.key, v.stored)
}

func (v *visit) serveOnFailure(params string) bool {
	ok := v.mayServeOnFailure()
	if ok {
		v.stored.reuse(v.w, v.r, time.Now(), params+detailStaleIfError)
	}
	return ok
}
