package pagecache

import (
	"net/http"
	"strings"
	"time"
)

// validators identify one version of a page.
type validators struct {
	etag     string
	modified time.Time // Last-Modified, or zero
}

func validatorsOf(h http.Header) validators {
	modified, _ := http.ParseTime(h.Get("Last-Modified"))
	return validators{strings.Clone(h.Get("Etag")), modified}
}

func (v validators) canValidate() bool { return v.etag != "" || !v.modified.IsZero() }

// askIfChanged makes a request conditional on v, and on nothing else.
func (v validators) askIfChanged(request http.Header) {
	request.Del("If-None-Match")
	request.Del("If-Modified-Since")
	if v.etag != "" {
		request.Set("If-None-Match", v.etag)
	}
	if !v.modified.IsZero() {
		request.Set("If-Modified-Since", v.modified.UTC().Format(http.TimeFormat))
	}
}

// heldBy reports whether a request says that its sender has this version (RFC 9110, 13.2.2).
func (v validators) heldBy(request http.Header) bool {
	if tags, ok := request["If-None-Match"]; ok {
		for tag := range members(tags, ",") {
			if tag == "*" || sameETag(tag, v.etag) {
				return true
			}
		}
		return false
	}
	if dates := request["If-Modified-Since"]; !v.modified.IsZero() {
		since, ok := parseDate(dates)
		return ok && !v.modified.After(since)
	}
	return false
}

// contradictedBy reports whether the answer to a HEAD shows that p is outdated (RFC 9111, 4.3.5).
func (p *page) contradictedBy(head http.Header) bool {
	v, length := validatorsOf(head), declaredLength(head)
	return p.status != http.StatusOK ||
		v.etag != "" && !sameETag(v.etag, p.etag) ||
		!v.modified.IsZero() && !v.modified.Equal(p.modified) ||
		length >= 0 && length != int64(len(p.body))
}

// sameETag is the weak comparison of RFC 9110, 8.8.3.2.
func sameETag(a, b string) bool {
	return a != "" && b != "" && strings.TrimPrefix(a, "W/") == strings.TrimPrefix(b, "W/")
}

// bodyFields describe the bytes of a body. A 304 neither carries them nor changes the stored ones.
var bodyFields = []string{"Content-Type", "Content-Length", "Content-Encoding", "Content-Range"}

func sendNotModified(w http.ResponseWriter) {
	for _, name := range bodyFields {
		w.Header().Del(name)
	}
	w.WriteHeader(http.StatusNotModified)
}
