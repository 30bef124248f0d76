package heapsize

import (
	"fmt"
	"reflect"
	"slices"
	"time"
)

// Of returns the heap taken by one T, without what it points to.
func Of[T any]() int64 {
	t := reflect.TypeFor[T]()
	return Alloc(int64(t.Size()), hasPointers(t))
}

// Measurer returns a function that reports the heap that a T points to. It fails for a type whose
// heap cannot be known from its shape: a map, interface, channel, function or recursive type.
//
// Memory that two values share is counted for each. A string or slice cut from a larger one is
// counted by its own length or capacity, since the rest cannot be seen.
func Measurer[T any]() (func(*T) int64, error) {
	// The two commonest types are spared the cost of reflection.
	if f, ok := any(func(s *string) int64 { return Alloc(int64(len(*s)), false) }).(func(*T) int64); ok {
		return f, nil
	}
	if f, ok := any(func(b *[]byte) int64 { return Alloc(int64(cap(*b)), false) }).(func(*T) int64); ok {
		return f, nil
	}
	walk, err := plan(reflect.TypeFor[T](), nil)
	if err != nil {
		return nil, err
	}
	if walk == nil {
		return func(*T) int64 { return 0 }, nil
	}
	return func(v *T) int64 { return walk(reflect.ValueOf(v).Elem()) }, nil
}

// Boxed estimates the heap behind an interface that holds v. Where the type of v cannot be
// measured, it counts the box alone.
func Boxed(v any) int64 {
	if v == nil {
		return 0
	}
	t := reflect.TypeOf(v)
	size := Alloc(int64(t.Size()), hasPointers(t))
	if walk, _ := plan(t, nil); walk != nil {
		size += walk(reflect.ValueOf(v))
	}
	return size
}

// A walker reports the heap that a value points to. It is nil for a type that points to none.
type walker func(reflect.Value) int64

// plan builds the walker of t, which lies inside the types in outer.
func plan(t reflect.Type, outer []reflect.Type) (walker, error) {
	// A time points only to its zone, which the whole process shares.
	if !hasPointers(t) || t == reflect.TypeFor[time.Time]() || t == reflect.TypeFor[*time.Location]() {
		return nil, nil
	}
	if slices.Contains(outer, t) {
		return nil, fmt.Errorf("%v is recursive", t)
	}
	outer = append(outer, t)

	switch t.Kind() {
	case reflect.String:
		return func(v reflect.Value) int64 { return Alloc(int64(v.Len()), false) }, nil
	case reflect.Struct:
		return planStruct(t, outer)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		elem, err := plan(t.Elem(), outer)
		if err != nil {
			return nil, err
		}
		return planContainer(t, elem), nil
	default:
		return nil, fmt.Errorf("%v is of kind %v", t, t.Kind())
	}
}

func planStruct(t reflect.Type, outer []reflect.Type) (walker, error) {
	fields := make([]walker, t.NumField())
	for i := range fields {
		var err error
		if fields[i], err = plan(t.Field(i).Type, outer); err != nil {
			return nil, err
		}
	}
	return func(v reflect.Value) (size int64) {
		for i, walk := range fields {
			if walk != nil {
				size += walk(v.Field(i))
			}
		}
		return size
	}, nil
}

// planContainer builds the walker of a pointer, slice or array from that of its element.
func planContainer(t reflect.Type, elem walker) walker {
	elemSize, pointers := int64(t.Elem().Size()), hasPointers(t.Elem())
	elements := func(v reflect.Value) (size int64) {
		for i := 0; elem != nil && i < v.Len(); i++ {
			size += elem(v.Index(i))
		}
		return size
	}
	switch t.Kind() {
	case reflect.Array:
		return elements
	case reflect.Slice:
		return func(v reflect.Value) int64 { return Alloc(int64(v.Cap())*elemSize, pointers) + elements(v) }
	default:
		return func(v reflect.Value) int64 {
			switch {
			case v.IsNil():
				return 0
			case elem == nil:
				return Alloc(elemSize, pointers)
			}
			return Alloc(elemSize, pointers) + elem(v.Elem())
		}
	}
}

func hasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return t.Len() > 0 && hasPointers(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if hasPointers(field.Type) {
				return true
			}
		}
		return false
	default:
		return t.Kind() > reflect.Complex128 // the kinds up to here are booleans and numbers
	}
}
