package pagecache

import (
	"context"
	"log/slog"
	"net/http"
	"runtime/debug"
)

// refreshBehind renders the stored page anew in the background, unless that is under way. It takes
// copies of the request and the header, since the visit will be over by then.
func (v *visit) refreshBehind() {
	if !v.stored.claimed.CompareAndSwap(false, true) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(v.r.Context()), v.cache.cfg.RenderTimeout)
	behind := *v
	behind.w = &nobody{header: v.w.Header().Clone(), old: v.stored, hangUp: cancel}
	behind.asked = directives{}
	behind.r = v.r.Clone(ctx)
	behind.r.Method, behind.r.Body = http.MethodGet, http.NoBody
	for _, name := range []string{"Range", "If-Range", "Cache-Control"} {
		behind.r.Header.Del(name)
	}

	go func() {
		defer behind.found.claimed.Store(false)
		defer cancel()
		defer func() { // there is no server above this goroutine to do it
			if p := recover(); p != nil && p != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
				slog.Error("pagecache: panic in a background render", "path", behind.r.URL.Path, "panic", p, "stack", string(debug.Stack()))
			}
		}()
		f := behind.cache.join(behind.key, behind.found)
		defer f.leave()
		select {
		case <-f.elected:
			behind.render(f)
		case <-f.done:
		}
	}()
}

// nobody is the visitor of a background render. It hangs up as soon as it is answered, which stops
// a handler whose response has turned out to be a stream.
type nobody struct {
	header http.Header
	old    *page
	hangUp context.CancelFunc
}

func (n *nobody) Header() http.Header { return n.header }

func (n *nobody) WriteHeader(status int) {
	if !isInterim(status) {
		n.old.keepVary(n.header) // outer middleware is not here to add its part
		n.hangUp()
	}
}

func (n *nobody) Write([]byte) (int, error) { return 0, context.Canceled }
