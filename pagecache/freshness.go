package pagecache

import (
	"net/http"
	"strings"
	"time"
)

// staleLife is the least time that a stale page is kept, for revalidation and for max-stale.
const staleLife = 10 * time.Minute

// freshness tells when a page may be used without asking the handler (RFC 9111, 4.2; RFC 5861).
type freshness struct {
	born                     time.Time // when its age was zero
	lifetime                 time.Duration
	whileRevalidate, ifError time.Duration
	neverStale               bool
	reusable                 bool // it could serve a second visitor when it was new, so its like is worth waiting for
}

// freshnessOf reads a response that has just arrived from a handler that was called at began.
func freshnessOf(h http.Header, d directives, defaultTTL time.Duration, began time.Time) freshness {
	now := time.Now()
	var age time.Duration
	date, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		date = now
	}
	// Time spent rendering is not age, or a slow page would be stale on arrival. It counts only
	// where the handler relays another cache, as time in transit.
	if hasAny(h, "Age") {
		first, _, _ := strings.Cut(h.Get("Age"), ",")
		age = parseSeconds(first) + now.Sub(began)
	}
	age = min(max(age, now.Sub(date).Truncate(time.Second)), maxDelta)

	f := freshness{
		born:       now.Add(-age),
		neverStale: d.noCache || d.mustRevalidate || d.proxyRevalidate || d.sMaxAge.given, // RFC 9111, 4.2.4
	}
	switch {
	case d.noCache:
	case d.sMaxAge.given:
		f.lifetime = d.sMaxAge.Duration
	case d.maxAge.given:
		f.lifetime = d.maxAge.Duration
	case hasAny(h, "Expires"):
		if expires, ok := parseDate(h["Expires"]); ok { // any other is in the past
			f.lifetime = min(max(expires.Sub(date), 0), maxDelta)
		}
	default:
		f.lifetime = defaultTTL
	}
	if !f.neverStale {
		f.whileRevalidate, f.ifError = d.staleWhileRevalidate.Duration, d.staleIfError.Duration
	}
	f.reusable = f.satisfies(directives{}, now)
	return f
}

func (f *freshness) age(now time.Time) time.Duration { return now.Sub(f.born) }

// left is the time until the page is stale, and negative after that.
func (f *freshness) left(now time.Time) time.Duration { return f.lifetime - f.age(now) }

// satisfies reports whether the page may answer a request with these directives at once.
func (f *freshness) satisfies(asked directives, now time.Time) bool {
	left := f.left(now)
	switch {
	case asked.noCache,
		asked.maxAge.given && f.age(now) > asked.maxAge.Duration,
		asked.minFresh.given && left < asked.minFresh.Duration:
		return false
	case left > 0:
		return true
	case f.neverStale:
		return false
	case asked.maxStale.given:
		return -left <= asked.maxStale.Duration
	default:
		return !asked.maxAge.given && -left < f.whileRevalidate
	}
}

// coversFailure reports whether the page may stand in for a failed render.
func (f *freshness) coversFailure(asked directives, now time.Time) bool {
	window := max(f.ifError, asked.staleIfError.Duration)
	return !f.neverStale && window > 0 && -f.left(now) < window
}
