package pagecache

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// A page is a stored response, or a marker. Only its atomics change once it is stored.
type page struct {
	status    int
	edits     []edit
	body      []byte
	selectors []selector
	tags      []string // the engine's: the URL's and the handler's
	pattern   string   // the request's, as the handler left it
	validators
	freshness

	pausedUntil atomic.Int64 // an age; see leastPause
	claimed     atomic.Bool  // a probe or a background render is under way
	probes      int8         // of a marker: how many in a row found nothing to share
	wholeFits   bool         // of a marker in rangeSlot: the whole page could be stored
}

// keepFor is how long the engine should hold p from now.
func (p *page) keepFor() time.Duration {
	if p.isMarker() {
		return markerLife
	}
	return max(p.left(time.Now()), 0) + max(p.whileRevalidate, p.ifError, staleLife)
}

var (
	// cacheableByDefault lists the heuristically cacheable statuses of RFC 9110, 15.1, but for 206.
	cacheableByDefault = []int{200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501}
	// cacheableOnRequest lists those that need an explicit lifetime. The rest, such as 403 and 429,
	// say more about one visitor or one moment than about the page.
	cacheableOnRequest = []int{302, 303, 307}
)

// audience returns what sets apart the requests that may share the response, or false if it is for
// that visitor alone (RFC 9111, 3). The header h is canonical, and includes what outer middleware set:
// a page may well hold a token that goes with an outer Set-Cookie.
func (v *visit) audience(h http.Header) (selectors []selector, ok bool) {
	d := parseDirectives(h["Cache-Control"])
	if d.noStore || d.private || hasAny(h, "Set-Cookie") {
		return nil, false
	}
	if hasAny(v.r.Header, "Authorization") && !d.public && !d.sMaxAge.given && !d.mustRevalidate {
		return nil, false
	}
	selectors, ok = selectorsOf(h, v.r.Header)
	return selectors, ok && coverCredentials(selectors, v.key.credentials)
}

// admit returns the page, still without edits, body and tags, that the response would make, or
// nil if the response is not to be stored. The header h is canonical.
func (rn *render) admit(status int, h http.Header) *page {
	selectors, ok := rn.audience(h)
	if !ok || rn.mayHoldToken() {
		return nil
	}
	d := parseDirectives(h["Cache-Control"])
	explicit := d.sMaxAge.given || d.maxAge.given || hasAny(h, "Expires")
	switch {
	case slices.Contains(cacheableOnRequest, status) && explicit:
	case slices.Contains(cacheableByDefault, status) && (explicit || d.public || d.noCache || rn.cache.cfg.DefaultTTL > 0):
	default:
		return nil
	}
	p := &page{
		status:     status,
		selectors:  selectors,
		validators: validatorsOf(h),
		freshness:  freshnessOf(h, d, rn.cache.cfg.DefaultTTL, rn.began),
	}
	if !p.reusable && !p.canValidate() && p.ifError == 0 {
		return nil // nothing could ever be done with it
	}
	return p
}

// isStream reports whether a header announces a response that has to pass through as it is written.
func isStream(h http.Header) bool {
	kind := strings.ToLower(h.Get("Content-Type"))
	return hasAny(h, "Trailer") || strings.HasPrefix(kind, "text/event-stream") || strings.HasPrefix(kind, "multipart/x-mixed-replace")
}
