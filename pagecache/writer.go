package pagecache

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"

	"github.com/defter/defter/internal/flight"
)

// A writer is the ResponseWriter that handlers see. It shares the header of the one it wraps.
// It stays usable after the handler has returned, which is when echo writes the response to an error.
type writer struct {
	http.ResponseWriter
	route  func(status int) io.Writer // called once, with the final status; returns where the body goes
	flush  func() error
	stream func() // called before the handler takes the connection

	ctx      *flight.Loan // the handler's
	body     io.Writer    // nil until there is a final status
	reported bool         // Cache-Status was added ahead of the status
	recanted bool         // the handler tried to send an error status after another
}

// relay passes a request to the handler and its response to the visitor, adding only Cache-Status.
// It calls before just ahead of sending the final status, and with 0 if the handler returns without one.
func (c *Cache) relay(next http.Handler, w http.ResponseWriter, r *http.Request, fwd string, before func(status int)) {
	c.stats.bypassed.Add(1)
	route := func(status int) io.Writer {
		before(status)
		report(w.Header(), fwd)
		w.WriteHeader(status)
		return w
	}
	flush := func() error { return http.NewResponseController(w).Flush() }
	relayed := &writer{ResponseWriter: w, route: route, flush: flush, stream: func() {}}
	answered := relayed.run(next, r, fwd)
	if !answered {
		before(0)
	}
}

// run calls the handler. If that writes nothing, the status is left to whoever called the cache.
func (w *writer) run(h http.Handler, r *http.Request, fwd string) (answered bool) {
	w.ctx = flight.Lend(r.Context())
	defer w.ctx.End()
	h.ServeHTTP(w, r)
	if w.body == nil {
		report(w.Header(), fwd)
		w.reported = true
	}
	return w.body != nil
}

func (w *writer) WriteHeader(status int) {
	switch {
	case w.body != nil:
		w.recanted = w.recanted || status >= http.StatusBadRequest
	case isInterim(status):
		w.ResponseWriter.WriteHeader(status)
	default:
		if w.reported {
			unreport(w.Header())
		}
		w.body = w.route(status)
	}
}

func isInterim(status int) bool { return status/100 == 1 && status != http.StatusSwitchingProtocols }

func (w *writer) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.body.Write(p)
}

// ReadFrom lets a file that passes through be sent by the kernel.
func (w *writer) ReadFrom(src io.Reader) (int64, error) {
	if w.body == nil { // if src fails at once, the handler can still choose a status
		return io.Copy(struct{ io.Writer }{w}, src)
	}
	return io.Copy(w.body, src)
}

func (w *writer) Flush() { _ = w.FlushError() }

func (w *writer) FlushError() error {
	w.WriteHeader(http.StatusOK)
	return w.flush()
}

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.stream()
	conn, rw, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.body = w.ResponseWriter // which refuses further writes
	}
	return conn, rw, err
}

// CloseNotify serves the frameworks that still assume it of every ResponseWriter that streams.
func (w *writer) CloseNotify() <-chan bool {
	gone := make(chan bool, 1)
	context.AfterFunc(w.ctx, func() { gone <- true })
	return gone
}

// Unwrap lets http.ResponseController set deadlines.
func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }
