package pagecache

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// maxDelta stands for any longer number of seconds (RFC 9111, 1.2.2), and keeps sums from overflowing.
const maxDelta = 1 << 31 * time.Second

// directives is the Cache-Control of a request or a response.
type directives struct {
	noStore, noCache, private, public             bool
	mustRevalidate, proxyRevalidate, onlyIfCached bool
	maxAge, sMaxAge, maxStale, minFresh           delta
	staleWhileRevalidate, staleIfError            delta
}

// A delta is a directive's number of seconds.
type delta struct {
	time.Duration
	given bool
}

// set keeps the least value of a repeated directive.
func (d *delta) set(value time.Duration) {
	if !d.given || value < d.Duration {
		*d = delta{value, true}
	}
}

// parseSeconds reads delta-seconds. Anything else counts as 0, which errs towards staleness.
func parseSeconds(s string) time.Duration {
	n, err := strconv.ParseUint(strings.Trim(s, `" `), 10, 31)
	if errors.Is(err, strconv.ErrRange) {
		return maxDelta
	}
	return time.Duration(n) * time.Second
}

// parseDirectives reads Cache-Control. A private or no-cache that lists fields covers the whole
// response, and a semicolon counts as a comma, so that a slip never hides a restriction.
func parseDirectives(lines []string) (d directives) {
	for member := range members(lines, ",;") {
		name, arg, hasArg := strings.Cut(member, "=")
		if strings.Count(strings.ReplaceAll(arg, `\"`, ""), `"`)%2 != 0 {
			d.noStore = true // an open quote has swallowed the directives after it
		}
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "no-store":
			d.noStore = true
		case "no-cache":
			d.noCache = true
		case "private":
			d.private = true
		case "public":
			d.public = true
		case "must-revalidate":
			d.mustRevalidate = true
		case "proxy-revalidate":
			d.proxyRevalidate = true
		case "only-if-cached":
			d.onlyIfCached = true
		case "max-age":
			d.maxAge.set(parseSeconds(arg))
		case "s-maxage":
			d.sMaxAge.set(parseSeconds(arg))
		case "min-fresh":
			d.minFresh.set(parseSeconds(arg))
		case "stale-while-revalidate":
			d.staleWhileRevalidate.set(parseSeconds(arg))
		case "stale-if-error":
			d.staleIfError.set(parseSeconds(arg))
		case "max-stale":
			if hasArg {
				d.maxStale.set(parseSeconds(arg))
			} else {
				d.maxStale.set(maxDelta)
			}
		}
	}
	return d
}

func requestDirectives(h http.Header) directives {
	lines, ok := h["Cache-Control"]
	if !ok {
		return directives{noCache: parseDirectives(h["Pragma"]).noCache}
	}
	d := parseDirectives(lines)
	d.noCache = d.noCache || d.maxAge == delta{0, true}
	return d
}
