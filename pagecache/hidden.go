package pagecache

import (
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"sync"
)

// A page may hold a token that goes with a cookie, so the cache must see the header that the visitor gets. It does if
// that header is the server's own, and the server has taken it. No interface tells of either, and few writers have
// Unwrap. So the cache follows their fields to the server's writer, and reads two of that one's.

// An outlet is what the cache can see of the way from a visit's writer to the server.
type outlet struct {
	writer reflect.Type  // the last one that was reached
	hidden bool          // the visit's header is not the server's
	mute   bool          // the server does not say when it takes the header, as fasthttp does not
	taken  reflect.Value // whether it has; invalid if it is mute, and in a refresh
}

// maxWriters bounds the walk, in case a writer leads back to itself.
const maxWriters = 64

var writerType = reflect.TypeFor[http.ResponseWriter]()

func outletOf(w http.ResponseWriter, r *http.Request) outlet {
	header, layer := reflect.ValueOf(w.Header()).UnsafePointer(), reflect.ValueOf(w)
	o := outlet{writer: layer.Type(), mute: true, hidden: r.Context().Value(http.ServerContextKey) != nil}
	for range maxWriters {
		for layer.Kind() == reflect.Interface || layer.Kind() == reflect.Pointer {
			layer = layer.Elem()
		}
		if layer.Kind() != reflect.Struct {
			break
		}
		o.writer = layer.Type()
		fields := fieldsOf(o.writer)
		holds := slices.ContainsFunc(fields.headers, func(i int) bool { return layer.Field(i).UnsafePointer() == header })
		if o.writer == reflect.TypeFor[nobody]() { // the refresh of an outer cache
			return outlet{writer: o.writer}
		}
		if fields.wrapped < 0 {
			o.hidden = o.hidden && (!holds || !fields.ofNetHTTP)
			if fields.taken >= 0 {
				o.mute, o.taken = false, layer.Field(fields.taken)
			}
			break
		}
		if holds { // what lies beyond may be another goroutine's, as under http.TimeoutHandler
			o.hidden = true
			break
		}
		layer = layer.Field(fields.wrapped)
	}
	return o
}

// writerFields are what outletOf needs to know of a struct.
type writerFields struct {
	wrapped   int   // the first that is a writer, or -1
	taken     int   // the one that says whether the header has been written, or -1
	headers   []int // those that are headers
	ofNetHTTP bool  // it is the writer of net/http's server, or the state of that for HTTP/2
}

var knownWriters sync.Map // from reflect.Type to *writerFields

func fieldsOf(t reflect.Type) *writerFields {
	if known, ok := knownWriters.Load(t); ok {
		return known.(*writerFields)
	}
	fields := &writerFields{wrapped: -1, taken: -1}
	for i := range t.NumField() {
		switch field := t.Field(i); {
		case field.Type == reflect.TypeFor[http.Header]():
			fields.headers = append(fields.headers, i)
			fields.ofNetHTTP = fields.ofNetHTTP || field.Name == "handlerHeader"
		case field.Type.Kind() == reflect.Bool && (field.Name == "wroteHeader" || field.Name == "headerComplete"): // the second is quic-go's
			fields.taken = i
		case fields.wrapped < 0 && leadsToServer(field):
			fields.wrapped = i
		}
	}
	knownWriters.Store(t, fields)
	return fields
}

func leadsToServer(field reflect.StructField) bool {
	const http2State = "rws"
	return field.Name == http2State || field.Type.Implements(writerType) || reflect.PointerTo(field.Type).Implements(writerType)
}

// pending reports whether outer middleware has yet to pass the header on.
func (o *outlet) pending() bool { return o.taken.IsValid() && !o.taken.Bool() }

// findOutlet reports whether the visit's header is the server's.
func (v *visit) findOutlet() (visible bool) {
	v.outlet = outletOf(v.w, v.r)
	if v.outlet.hidden {
		v.warnOfHiddenCookies()
	}
	return !v.outlet.hidden
}

// headerIsFinal reports whether the header that was written is the one that the visitor gets. Compressors pass it on
// only with the body, so a response without one, such as a 304, may renew a page that was shared, but not begin one.
func (v *visit) headerIsFinal(wroteBody bool) bool {
	switch {
	case !v.outlet.pending():
		return true
	case wroteBody:
		v.warnOfHiddenCookies()
		return false
	}
	return v.stored != nil
}

// mayHoldToken reports whether the page could go with a cookie that the server adds unseen, as fasthttp's own
// middleware does. The context is how such middleware hands its token to the handler.
func (rn *render) mayHoldToken() bool {
	may := rn.outlet.mute && rn.readValue.Load()
	if may {
		rn.warnOfHiddenCookies()
	}
	return may
}

func (v *visit) warnOfHiddenCookies() {
	v.cache.warnOnce.Do(func() {
		slog.Warn("pagecache: pages are not stored inside middleware that could hide a cookie; put the cache outside it",
			"writer", reflect.TypeOf(v.w).String(), "last", v.outlet.writer.String())
	})
}

// maxLead is how much of the body may go ahead, to bring the header out of outer middleware. It fits the server's
// buffers, so that a slow visitor holds no one up.
const maxLead = 4 << 10

// afterHeader is a writer for send, with something to do as soon as the header has left.
type afterHeader struct {
	http.ResponseWriter
	visit *visit
	do    func(final bool) // nil once it has been called
}

func (w *afterHeader) WriteHeader(status int) {
	w.ResponseWriter.WriteHeader(status)
	if !w.visit.outlet.pending() {
		w.settle(false)
	}
}

func (w *afterHeader) Write(p []byte) (int, error) {
	if w.do == nil || len(p) == 0 {
		return w.ResponseWriter.Write(p)
	}
	n, err := w.ResponseWriter.Write(p[:min(len(p), maxLead)])
	w.settle(true)
	if err != nil || n == len(p) {
		return n, err
	}
	rest, err := w.ResponseWriter.Write(p[n:])
	return n + rest, err
}

// settle calls do, unless that is done. The sender must call it at the end.
func (w *afterHeader) settle(wroteBody bool) {
	if do := w.do; do != nil {
		w.do = nil
		do(w.visit.headerIsFinal(wroteBody))
	}
}
