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
	detailOnlyIfCached = "; detail=only-if-cached"
)

func fwdStatus(status int) string { return "; fwd-status=" + strconv.Itoa(status) }

// report adds this cache to Cache-Status, after any that the response has already been through.
func report(h http.Header, params string) {
	h["Cache-Status"] = append(h["Cache-Status"], "defter"+params)
}

// reuse answers r with a page that was rendered for someone else.
func (p *page) reuse(w http.ResponseWriter, r *http.Request, now time.Time, params string) {
	h := w.Header()
	apply(p.edits, h)
	age := int64(p.age(now) / time.Second)
	h["Age"] = []string{strconv.FormatInt(age, 10)}
	report(h, params+"; ttl="+strconv.FormatInt(int64(p.lifetime/time.Second)-age, 10))

	v := p.validators
	if v.modified.IsZero() && hasAny(r.Header, "If-Modified-Since") {
		v.modified, _ = http.ParseTime(h.Get("Date")) // RFC 9111, 4.3.2
	}
	send(w, r, p.status, v, p.body)
}

// send writes as much of a whole response as r asks for. Its fields are already in w's header.
func send(w http.ResponseWriter, r *http.Request, status int, v validators, body []byte) {
	switch {
	case status == http.StatusOK && v.heldBy(r.Header):
		sendNotModified(w)
	case status == http.StatusOK && r.Method == http.MethodGet && hasAny(r.Header, "Range"):
		http.ServeContent(w, r, "", v.modified, bytes.NewReader(body))
	case status == http.StatusNoContent:
		w.WriteHeader(status)
	default:
		w.Header()["Content-Length"] = []string{strconv.Itoa(len(body))}
		w.WriteHeader(status)
		if r.Method != http.MethodHead {
			_, _ = w.Write(body) // it fails only when the visitor has left
		}
	}
}
