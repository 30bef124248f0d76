package pagecache

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/defter/defter/internal/flight"
)

// Routers recycle a request's state as soon as the request ends, so a render that outlives its request
// can read another visitor's route. That state reaches a handler in one of two ways. chi puts it in
// the context. echo puts it in the handler itself, which it makes anew for each request.
//
// So each call of Cache.Handler learns from its own renders what its handler borrows. A refresh leaves
// its request behind only if the handler has served another request, and all it borrows can be copied.
//
// A server that recycles the context itself, as fasthttp does, may recycle the request's strings too. There a
// refresh never leaves its request.

// maxBorrowed bounds the keys that are remembered. A handler that reads more never leaves its request.
const maxBorrowed = 32

// A backend is the handler behind the cache.
type backend struct {
	http.Handler

	mu       sync.Mutex
	rendered bool  // guarded by mu; it has rendered a page
	borrowed []any // guarded by mu, and only appended to; the keys of context values that it read, and that may not last
}

func (b *backend) noteRendered() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rendered = true
}

func (b *backend) noteBorrowed(key any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.borrowed) <= maxBorrowed && !slices.Contains(b.borrowed, key) {
		b.borrowed = append(b.borrowed, key)
	}
}

// detach returns a context that the handler can use after the request has ended, or false if there
// is none. The context calls abandon if the handler asks it for more than was copied.
func (b *backend) detach(request context.Context, abandon func()) (context.Context, bool) {
	b.mu.Lock()
	rendered, keys := b.rendered, b.borrowed
	b.mu.Unlock()
	if !rendered || len(keys) > maxBorrowed || !flight.Lasts(request) {
		return nil, false
	}
	var ctx context.Context = &detached{Context: request, backend: b, abandon: abandon}
	for _, key := range keys {
		value := request.Value(key)
		if lasts(value) {
			continue
		}
		clone, ok := cloneOf(value)
		if !ok {
			return nil, false
		}
		ctx = context.WithValue(ctx, key, clone)
	}
	return ctx, true
}

// detached is the context of a request that has ended. It withholds the values that may have been recycled.
type detached struct {
	context.Context
	backend *backend
	abandon func()
}

func (d *detached) Value(key any) any {
	value := d.Context.Value(key)
	if lasts(value) {
		return value
	}
	d.backend.noteBorrowed(key)
	d.abandon()
	return nil
}

// cancelContext is the type of the value that package context looks up to link a child to its parent.
var cancelContext = func() reflect.Type {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	return reflect.TypeOf(ctx)
}()

// lasts reports whether a context value is sure to mean the same after its request has ended.
func lasts(value any) bool {
	switch value.(type) {
	case nil, *http.Server, net.Addr, *slog.Logger:
		return true
	}
	t := reflect.TypeOf(value)
	return t == cancelContext || isImmutable(t)
}

func isImmutable(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.UnsafePointer, reflect.Slice, reflect.Map, reflect.Chan, reflect.Func, reflect.Interface:
		return t == reflect.TypeFor[*time.Location]()
	case reflect.Array:
		return isImmutable(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if !isImmutable(field.Type) {
				return false
			}
		}
	}
	return true
}

// cloneOf copies a value whose type T has the method Clone() T, as chi's route context does.
func cloneOf(value any) (clone any, ok bool) {
	v := reflect.ValueOf(value)
	method := v.MethodByName("Clone")
	if !method.IsValid() || method.Type() != reflect.FuncOf(nil, []reflect.Type{v.Type()}, false) {
		return nil, false
	}
	if v.Kind() == reflect.Pointer && v.IsNil() {
		return value, true
	}
	return method.Call(nil)[0].Interface(), true
}
