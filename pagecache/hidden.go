package pagecache

import (
	"bytes"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"sync"
)

// A page may hold a token that goes with a cookie, so the cache must see the header that the visitor gets. It cannot
// inside middleware that holds the response back, as http.TimeoutHandler does. No interface tells of that, and few
// such writers have Unwrap. So they are known by their fields: they keep the header themselves, or have a buffer.

// maxWriters bounds the walk, in case a writer leads back to itself.
const maxWriters = 64

var writerType = reflect.TypeFor[http.ResponseWriter]()

// cookiesHidden reports whether outer middleware could send a cookie without the cache seeing it.
func (v *visit) cookiesHidden() bool {
	holder := holderOf(v.w, v.r)
	if holder != nil {
		v.cache.warnOnce.Do(func() {
			slog.Warn("pagecache: pages are not stored inside middleware that could hide a cookie; put the cache outside it",
				"writer", holder.String())
		})
	}
	return holder != nil
}

// holderOf returns the type of the writer, w or one that it wraps, that holds the response back from the server's.
func holderOf(w http.ResponseWriter, r *http.Request) reflect.Type {
	header, layer := reflect.ValueOf(w.Header()), reflect.ValueOf(w)
	for range maxWriters {
		for layer.Kind() == reflect.Interface || layer.Kind() == reflect.Pointer {
			layer = layer.Elem()
		}
		if layer.Kind() != reflect.Struct {
			break
		}
		t := layer.Type()
		fields := fieldsOf(t)
		holds := fields.buffers || slices.ContainsFunc(fields.headers, func(i int) bool {
			return layer.Field(i).UnsafePointer() == header.UnsafePointer()
		})
		switch {
		case holds && fields.wrapped >= 0:
			return t
		case holds && t.PkgPath() != "net/http" && r.Context().Value(http.ServerContextKey) != nil:
			return t // a recorder, where the last writer should be net/http's
		case fields.wrapped < 0:
			return nil
		}
		layer = layer.Field(fields.wrapped)
	}
	return nil
}

// writerFields are what holderOf needs to know of a struct.
type writerFields struct {
	wrapped int   // the first that is a writer, or -1
	headers []int // those that are headers
	buffers bool
}

var knownWriters sync.Map // from reflect.Type to *writerFields

func fieldsOf(t reflect.Type) *writerFields {
	if known, ok := knownWriters.Load(t); ok {
		return known.(*writerFields)
	}
	fields := &writerFields{wrapped: -1}
	for i := range t.NumField() {
		switch field := t.Field(i).Type; {
		case field == reflect.TypeFor[http.Header]():
			fields.headers = append(fields.headers, i)
		case field == reflect.TypeFor[bytes.Buffer](), field == reflect.TypeFor[*bytes.Buffer]():
			fields.buffers = true
		case fields.wrapped < 0 && (field.Implements(writerType) || reflect.PointerTo(field).Implements(writerType)):
			fields.wrapped = i
		}
	}
	knownWriters.Store(t, fields)
	return fields
}
