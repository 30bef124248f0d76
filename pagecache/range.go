package pagecache

import (
	"net/http"
	"strconv"
	"strings"
)

// To ask the handler for the whole of a long file would be a poor answer to a Range. So the first such request goes to
// the handler as it is, and leaves a marker in rangeSlot that says whether the whole could be stored. If so, the next
// one asks for the whole.

// asksForBytes reports whether a request has a Range that the cache can serve. It ignores other units
// (RFC 9110, 14.2).
func asksForBytes(request http.Header) bool { return strings.HasPrefix(request.Get("Range"), "bytes=") }

// lookUpRange is for a Range of which no page is stored.
func (v *visit) lookUpRange() {
	k := key{v.key.resource, rangeSlot}
	rec, _ := v.cache.pages.Get(k)
	refused := v.found != nil && v.found.isMarker()
	if rec.page == nil || !rec.page.wholeFits || refused {
		v.partial, v.key, v.found = true, k, rec.page
	}
}

// judgeRange ends the load of a request that kept its Range. The header h is canonical.
func (rn *render) judgeRange(status int, h http.Header) {
	length := declaredLength(h)
	if status == http.StatusPartialContent {
		_, whole, _ := strings.Cut(h.Get("Content-Range"), "/")
		n, err := strconv.ParseInt(whole, 10, 64)
		if err != nil {
			return
		}
		status, length = http.StatusOK, n
	}
	if rn.mayRecord(status, h, length) {
		m := newMarker(rn.found, rn.urlTag)
		m.wholeFits = true
		rn.land(m)
	}
}
