package pagecache

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
)

// A writer is the ResponseWriter that handlers see. It shares the header of the one it wraps.
type writer struct {
	http.ResponseWriter
	visitor context.Context
	route   func(status int) io.Writer // called once, with the final status; returns where the body goes
	stream  func()                     // called before the handler reaches the connection
	body    io.Writer                  // nil until there is a final status
}

// relay passes a request to the handler and its response to the visitor, adding only Cache-Status.
// It calls before just ahead of sending the final status.
func relay(next http.Handler, w http.ResponseWriter, r *http.Request, fwd string, before func(status int)) {
	route := func(status int) io.Writer {
		before(status)
		report(w.Header(), fwd)
		w.WriteHeader(status)
		return w
	}
	(&writer{ResponseWriter: w, visitor: r.Context(), route: route, stream: func() {}}).run(next, r)
}

func (w *writer) run(h http.Handler, r *http.Request) {
	h.ServeHTTP(w, r)
	w.WriteHeader(http.StatusOK) // in case the handler wrote nothing
}

func (w *writer) WriteHeader(status int) {
	switch {
	case w.body != nil:
	case isInterim(status):
		w.ResponseWriter.WriteHeader(status)
	default:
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
	w.stream()
	return http.NewResponseController(w.ResponseWriter).Flush()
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
	context.AfterFunc(w.visitor, func() { gone <- true })
	return gone
}

// Unwrap lets http.ResponseController set deadlines.
func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }
