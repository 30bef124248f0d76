package pagecache

import (
	"context"
	"log/slog"
	"net/http"
	"reflect"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// serveAndRefresh answers with the stored page, which is stale and which this visit has claimed, and
// renders it anew. The render runs in the background if it can do without the request: see borrow.go.
func (v *visit) serveAndRefresh(now time.Time) {
	w := &nobody{header: v.w.Header().Clone(), old: v.stored}
	ctx, detached := v.next.detach(v.r.Context(), func() { w.abandoned.Store(true) })
	if !detached {
		ctx = v.r.Context()
		if v.r.ProtoMajor == 1 {
			v.w.Header().Set("Connection", "close") // or the visitor's next request would wait for the render
		}
	}
	behind, sent, refreshing := v.withoutVisitor(ctx, w), v.w.Header(), false
	defer func() {
		if !refreshing {
			v.stored.claimed.Store(false)
		} else if !detached {
			behind.refresh(w)
		}
	}()
	visitor := &afterHeader{v.w, v, func(final bool) {
		// A page that is rendered for this request could hold the token that goes with its cookie.
		refreshing = final && !hasAny(canonical(sent), "Set-Cookie")
		if refreshing && detached {
			go behind.refresh(w)
		}
	}}
	v.stored.reuse(visitor, v.r, now, hit)
	visitor.settle(false)
	if !detached {
		_ = http.NewResponseController(v.w).Flush() // without it, the visitor only waits longer
	}
}

// withoutVisitor returns a copy of v that asks for the whole page, on behalf of nobody.
func (v *visit) withoutVisitor(ctx context.Context, w *nobody) *visit {
	behind := *v
	behind.w, behind.asked, behind.outlet.taken = w, directives{}, reflect.Value{}
	behind.r = v.r.Clone(context.WithoutCancel(ctx))
	behind.r.Method, behind.r.Body = http.MethodGet, http.NoBody
	for _, name := range []string{"Range", "Cache-Control"} {
		behind.r.Header.Del(name)
	}
	return &behind
}

// refresh renders the stored page anew, unless that is under way, and gives up the claim on it.
func (v *visit) refresh(w *nobody) {
	defer v.found.claimed.Store(false)
	ctx, cancel := context.WithTimeout(v.r.Context(), v.cache.cfg.RenderTimeout)
	defer cancel()
	v.r, w.hangUp = v.r.WithContext(ctx), cancel

	defer func() { // no visitor is left for the server to fail
		p := recover()
		if p != nil && p != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			slog.Error("pagecache: panic in a background render", "path", v.r.URL.Path, "panic", p, "stack", string(debug.Stack()))
		}
	}()
	l, leads := v.cache.join(v.key, v.found)
	if leads {
		v.render(l)
	} else if l != nil {
		l.call.Wait(ctx) // the claim keeps others from asking meanwhile
	}
}

// nobody is the visitor of a refresh. It hangs up as soon as it is answered, which stops a handler
// whose response has turned out to be a stream.
type nobody struct {
	header    http.Header
	old       *page
	hangUp    context.CancelFunc
	abandoned atomic.Bool // the handler was denied a context value, so its response is worthless
}

func (n *nobody) Header() http.Header { return n.header }

func (n *nobody) WriteHeader(status int) {
	if !isInterim(status) {
		n.old.keepVary(n.header) // outer middleware is not here to add its part
		n.hangUp()
	}
}

func (n *nobody) Write([]byte) (int, error) { return 0, context.Canceled }
