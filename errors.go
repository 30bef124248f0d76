package defter

import (
	"errors"
	"fmt"
	"runtime/debug"
)

var (
	// ErrNotFound is what a loader returns, wrapped or not, for a key that does not exist.
	ErrNotFound = errors.New("defter: not found")
	// ErrTooLarge means that an entry alone exceeds MaxBytes or MaxWeight.
	ErrTooLarge = errors.New("defter: entry is larger than MaxBytes or MaxWeight")
	// ErrCannotWeigh means that a key or value leads to something that other goroutines may change, so that
	// MaxBytes cannot read it. The error names the path to it, and the ways out.
	ErrCannotWeigh = errors.New("defter: MaxBytes cannot weigh what other goroutines may change")
	// ErrFull means that nothing may be evicted to make room.
	ErrFull = errors.New("defter: cache is full of entries that may not be evicted")
	// ErrInvalidKey means that a key does not equal itself, as NaN does not.
	ErrInvalidKey = errors.New("defter: key does not equal itself")
	// ErrLoadCycle means that a loader asked, through its context, for a key that it is loading, or whose load
	// waits for it.
	ErrLoadCycle = errors.New("defter: loader asked for a key that it is loading")
	// ErrClosed means that Close has been called.
	ErrClosed = errors.New("defter: cache is closed")

	errNilLoader = errors.New("defter: loader is nil")
)

// PanicError is what callers get when a loader panics or calls runtime.Goexit.
type PanicError struct {
	Value any // what was passed to panic; nil after runtime.Goexit
	Stack []byte
}

func (e *PanicError) Error() string {
	if e.Value == nil {
		return "defter: loader called runtime.Goexit"
	}
	return fmt.Sprintf("defter: loader panicked: %v", e.Value)
}

// Unwrap returns the value that was passed to panic, if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// newPanicError takes what recover returned.
func newPanicError(value any) *PanicError { return &PanicError{Value: value, Stack: debug.Stack()} }
