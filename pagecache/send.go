package pagecache

import (
	"bytes"
	"net/http"
	"strconv"
	"time"
)

// The parameters of Cache-Status (RFC 9211). The field is built of these and of numbers, so nothing
// that a visitor sends can end up in it.
const (
	hit         = "; hit"
	fwdBypass   = "; fwd=bypass"
	fwdMethod   = "; fwd=method"
	fwdURIMiss  = "; fwd=uri-miss"
	fwdVaryMiss = "; fwd=vary-miss"
	fwdRequest  = "; fwd=request"
	fwdStale    = "; fwd=stale"

	wasStored    = "; stored"
	collapsed    = "; collapsed"
	notCollapsed = "; collapsed=?0"

	detailStaleIfError = "; detail=stale-if-error"
)

func fwdStatus(status int) string { return "; fwd-status=" + strconv.Itoa(status) }

// report adds this cache to Cache-Status, after any that the response has already been through.
func report(h http.Header, params string) {
	h["Cache-Status"] = append(h["Cache-Status"], "defter"+params)
}

// unreport undoes the last report.
func unreport(h http.Header) {
	if lines := h["Cache-Status"]; len(lines) > 0 {
		h["Cache-Status"] = lines[:len(lines)-1]
	}
}

// reuse answers r with a page that was rendered for someone else.
func (p *page) reuse(w http.ResponseWriter, r *http.Request, now time.Time, params string) {
	setPattern(r, p.pattern)
	h := w.Header()
	declareLength(h, h, p.status, p.body)
	apply(p.edits, h)
	age := int64(p.age(now) / time.Second)
	h["Age"] = []string{strconv.FormatInt(age, 10)}
	report(h, params+"; ttl="+strconv.FormatInt(int64(p.lifetime/time.Second)-age, 10))

	v := p.validators
	if v.modified.IsZero() && hasAny(r.Header, "If-Modified-Since") {
		v.modified, _ = http.ParseTime(h.Get("Date")) // RFC 9111, 4.3.2
	}
	if _, typed := h["Content-Type"]; !typed && r.Method == http.MethodHead && len(p.body) > 0 && !hasAny(h, "Content-Encoding") {
		h.Set("Content-Type", http.DetectContentType(p.body)) // as net/http does for a GET
	}
	send(w, r, p.status, v, p.body)
}

// declareLength sets Content-Length in h, unless outer middleware is going to encode the body.
func declareLength(h, outer http.Header, status int, body []byte) {
	if status != http.StatusNoContent && !hasAny(outer, "Content-Encoding") {
		h["Content-Length"] = []string{strconv.Itoa(len(body))}
	}
}

// send sends w's header and the body, or a range of that, or a 304 if the visitor has this version.
func send(w http.ResponseWriter, r *http.Request, status int, v validators, body []byte) {
	switch {
	case status == http.StatusOK && v.heldBy(r.Header):
		sendNotModified(w)
	case status == http.StatusOK && r.Method == http.MethodGet && asksForBytes(r.Header):
		http.ServeContent(w, r, "", v.modified, bytes.NewReader(body))
	default:
		w.WriteHeader(status)
		if status != http.StatusNoContent && r.Method != http.MethodHead {
			_, _ = w.Write(body) // it fails only when the visitor has left
		}
	}
}
