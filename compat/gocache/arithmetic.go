package cache

import (
	"errors"
	"fmt"
)

type number interface {
	int | int8 | int16 | int32 | int64 | uint | uintptr | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

type direction bool

const (
	up   direction = true
	down direction = false
)

// step moves x by n, converted to the type of x. Integers wrap.
func step[X, N number](x X, dir direction, n N) X {
	if dir == up {
		return x + X(n)
	}
	return x - X(n)
}

// modify offers the value under k to change, and stores the result under the same deadline. A nil
// result means that the value has the wrong type, and leaves it alone.
func (c *store) modify(k string, change func(any) any) (result any, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, found := engineOf(c).Peek(k)
	item := entry.Value
	if !found || item.Expired() {
		return nil, false
	}
	if item.Object = change(item.Object); item.Object != nil {
		must(engineOf(c).Set(k, item))
	}
	return item.Object, true
}

func errNotFound(k string) error { return fmt.Errorf("Item %s not found", k) }

// Increment adds n to a value of any built-in integer or floating-point type, and keeps its deadline.
// It fails if k is absent, has expired, or holds another type. So do all its variants.
func (c *store) Increment(k string, n int64) error { return c.stepNumber(k, up, n) }

// Decrement is Increment, subtracting.
func (c *store) Decrement(k string, n int64) error { return c.stepNumber(k, down, n) }

func (c *store) stepNumber(k string, dir direction, n int64) error {
	result, found := c.modify(k, func(x any) any {
		switch x := x.(type) {
		case int:
			return step(x, dir, n)
		case int8:
			return step(x, dir, n)
		case int16:
			return step(x, dir, n)
		case int32:
			return step(x, dir, n)
		case int64:
			return step(x, dir, n)
		case uint:
			return step(x, dir, n)
		case uintptr:
			return step(x, dir, n)
		case uint8:
			return step(x, dir, n)
		case uint16:
			return step(x, dir, n)
		case uint32:
			return step(x, dir, n)
		case uint64:
			return step(x, dir, n)
		}
		return stepIfFloat(x, dir, n)
	})
	switch {
	case !found && dir == down:
		return errors.New("Item not found") // the one text that does not name the key
	case !found:
		return errNotFound(k)
	case result == nil:
		return fmt.Errorf("The value for %s is not an integer", k) //nolint:staticcheck // go-cache's text
	}
	return nil
}

// IncrementFloat adds n to a float32 or a float64.
func (c *store) IncrementFloat(k string, n float64) error { return c.stepFloat(k, up, n) }

// DecrementFloat subtracts n from a float32 or a float64.
func (c *store) DecrementFloat(k string, n float64) error { return c.stepFloat(k, down, n) }

func (c *store) stepFloat(k string, dir direction, n float64) error {
	result, found := c.modify(k, func(x any) any { return stepIfFloat(x, dir, n) })
	switch {
	case !found:
		return errNotFound(k)
	case result == nil:
		return fmt.Errorf("The value for %s does not have type float32 or float64", k) //nolint:staticcheck // go-cache's text
	}
	return nil
}

func stepIfFloat[N number](x any, dir direction, n N) any {
	switch x := x.(type) {
	case float32:
		return step(x, dir, n)
	case float64:
		return step(x, dir, n)
	}
	return nil
}

// stepExact is for a value that must have the very type of n.
func stepExact[N number](c *store, k string, dir direction, n N) (N, error) {
	result, found := c.modify(k, func(x any) any {
		if x, ok := x.(N); ok {
			return step(x, dir, n)
		}
		return nil
	})
	switch {
	case !found:
		return 0, errNotFound(k)
	case result == nil:
		return 0, fmt.Errorf("The value for %s is not an %T", k, n) //nolint:staticcheck // go-cache's text
	}
	return result.(N), nil
}
