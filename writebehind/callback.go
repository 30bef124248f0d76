package writebehind

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/defter/defter"
)

// isolate runs user code, and turns a panic or runtime.Goexit into an error.
// Only a goroutine of its own can contain the second.
func isolate(name string, fn func()) error {
	result := make(chan error)
	go func() {
		returned := false
		defer func() {
			if returned {
				result <- nil
			} else {
				result <- &callbackError{name, &defter.PanicError{Value: recover(), Stack: debug.Stack()}}
			}
		}()
		fn()
		returned = true
	}()
	return <-result
}

// A callbackError names the function that did not return. A bare PanicError would blame a loader.
type callbackError struct {
	name  string
	cause *defter.PanicError
}

func (e *callbackError) Error() string {
	if e.cause.Value == nil {
		return fmt.Sprintf("writebehind: %s called runtime.Goexit", e.name)
	}
	return fmt.Sprintf("writebehind: %s panicked: %v", e.name, e.cause.Value)
}

func (e *callbackError) Unwrap() error { return e.cause }

// RefusedError tells Config.OnError of a write that fails while others succeed. The queue sets the
// write aside, retries it now and then, and returns it from [Queue.Close] if it is still unsaved.
type RefusedError[K comparable, V any] struct {
	Key   K
	Value V
	Err   error // from the last save of this write
	// Dropped means that the queue no longer has the write, because refused writes had taken half of
	// Config.MaxPending. This error is all that is left of it.
	Dropped bool
}

func (e *RefusedError[K, V]) Error() string {
	if e.Dropped {
		return fmt.Sprintf("writebehind: too many refused writes; dropped the one to key %v: %v", e.Key, e.Err)
	}
	return fmt.Sprintf("writebehind: the store refuses the write to key %v: %v", e.Key, e.Err)
}

func (e *RefusedError[K, V]) Unwrap() error { return e.Err }

func (q *Queue[K, V]) report(err error) {
	if err == nil {
		return
	}
	if panicked := isolate("OnError", func() { q.cfg.OnError(err) }); panicked != nil {
		logError(panicked)
	}
}

func logError(err error) {
	attrs := []any{"error", err}
	if panicked, ok := errors.AsType[*defter.PanicError](err); ok {
		attrs = append(attrs, "stack", string(panicked.Stack))
	}
	slog.Error("writebehind: error during a flush", attrs...)
}
