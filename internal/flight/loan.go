package flight

import (
	"context"
	"reflect"
	"strings"
	"sync"
	"time"
)

// A Loan is a caller's context, for use by other goroutines. Servers such as gin and fasthttp reuse
// a context for the next request, so none of its methods may be called once its caller has returned.
//
// A Loan that has ended is cancelled, and keeps only the values that cannot change: see lastingValue.
type Loan struct {
	caller context.Context

	mu    sync.RWMutex // held around each call of the caller's context, so that End can wait for it
	ended bool         // guarded by mu
}

// Lend returns a loan of ctx. The caller must End it before it returns.
func Lend(ctx context.Context) *Loan { return &Loan{caller: ctx} }

// End returns once the caller's context is no longer in use.
func (l *Loan) End() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
}

// String keeps package fmt from reading the caller's context.
func (l *Loan) String() string { return "defter.caller" }

// Deadline implements context.Context.
func (l *Loan) Deadline() (time.Time, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.ended {
		return time.Time{}, false
	}
	return l.caller.Deadline()
}

var closed = make(chan struct{})

func init() { close(closed) }

// Done implements context.Context.
func (l *Loan) Done() <-chan struct{} {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.ended {
		return closed
	}
	return l.caller.Done()
}

// Err implements context.Context.
func (l *Loan) Err() error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.ended {
		return context.Canceled
	}
	return l.caller.Err()
}

// Value implements context.Context.
func (l *Loan) Value(key any) any {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.ended {
		return lastingValue(l.caller, key)
	}
	return l.caller.Value(key)
}

var (
	withValueType = reflect.TypeOf(context.WithValue(context.Background(), nodeKey{}, nil))
	thisModule    = strings.TrimSuffix(reflect.TypeFor[Loan]().PkgPath(), "internal/flight")
)

// lastingValue is ctx.Value for what context.WithValue added. It stops at the first context of a type
// that may have been reused, and neither reads nor calls that one.
//
// Package context offers no way to take a context apart, hence the reflection. If its types change,
// this finds no values, and TestValuesOutlastALoan fails.
func lastingValue(ctx context.Context, key any) any {
	for ; ctx != nil; ctx = parentOf(ctx) {
		switch ctx.(type) {
		case *Call, *Loan:
			return ctx.Value(key)
		}
		layer := reflect.ValueOf(ctx)
		if layer.Type() == withValueType && layer.Elem().FieldByName("key").Equal(reflect.ValueOf(key)) {
			return ctx.Value(key)
		}
	}
	return nil
}

// Lasts reports whether ctx is made only of types that are never reused, so that it needs no Loan.
func Lasts(ctx context.Context) bool {
	for parent := parentOf(ctx); parent != nil; parent = parentOf(ctx) {
		ctx = parent
	}
	return ctx == context.Background() || ctx == context.TODO()
}

// parentOf returns the context that ctx was made from, if ctx is of a type that is never reused.
// All of those have it as their first field.
func parentOf(ctx context.Context) context.Context {
	field := reflect.Indirect(reflect.ValueOf(ctx))
	if !field.IsValid() || !neverReused(field.Type().PkgPath()) {
		return nil
	}
	if !field.CanAddr() {
		clone := reflect.New(field.Type()).Elem()
		clone.Set(field)
		field = clone
	}
	for field.Kind() == reflect.Struct && field.NumField() > 0 {
		field = field.Field(0)
	}
	if field.Type() != reflect.TypeFor[context.Context]() {
		return nil
	}
	return *(*context.Context)(field.Addr().UnsafePointer()) // that of context.WithoutCancel is not exported
}

func neverReused(pkg string) bool {
	return pkg == "context" || pkg == "os/signal" || strings.HasPrefix(pkg, thisModule)
}
