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
