package flight

import "errors"

// Classify reports whether a loader's error means that the key does not exist: it matches sentinel, or accepts, which
// may be nil, recognizes it. It then returns an error that matches sentinel. A Panic never counts, whatever it wraps.
func Classify[Panic error](err, sentinel error, accepts func(error) bool) (notFound bool, _ error) {
	_, panicked := errors.AsType[Panic](err)
	switch {
	case panicked:
		return false, err
	case errors.Is(err, sentinel):
		return true, err
	case accepts != nil && accepts(err):
		return true, notFoundError{err, sentinel}
	}
	return false, err
}

// notFoundError is a loader's error that a cache's NotFound has recognized.
type notFoundError struct {
	error
	sentinel error
}

func (e notFoundError) Unwrap() []error { return []error{e.error, e.sentinel} }
