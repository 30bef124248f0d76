package pagecache

import (
	"bufio"
	"errors"
	"io"
	"net/http"
)

// bypasses reports whether the fields of a GET or HEAD make it none of the cache's business. Only the handler may
// judge these two preconditions.
func bypasses(r *http.Request) bool {
	return hasAny(r.Header, "Upgrade", "If-Match", "If-Unmodified-Since")
}

// peekBody reports whether r has a body, and returns a request from which all of it can still be read.
// HTTP/1 and HTTP/2 announce a body with the header. HTTP/3 does not, so there the only way to know is to read.
func peekBody(r *http.Request) (_ *http.Request, hasBody bool) {
	switch {
	case r.ContentLength >= 0:
		return r, r.ContentLength > 0
	case r.Body == nil || r.Body == http.NoBody:
		return r, false
	case r.ProtoMajor == 2 || len(r.TransferEncoding) > 0 || hasAny(r.Header, "Expect"):
		return r, true
	}
	body := bufio.NewReaderSize(r.Body, 1)
	_, err := body.Peek(1)
	if errors.Is(err, io.EOF) {
		return r, false
	}
	peeked := *r
	peeked.Body = struct {
		io.Reader
		io.Closer
	}{body, r.Body}
	return &peeked, true
}

// setPattern tells outer middleware the route, which ServeMux has written to a copy of r, or to an earlier request.
func setPattern(r *http.Request, pattern string) {
	if pattern != "" && pattern != r.Pattern {
		r.Pattern = pattern
	}
}
