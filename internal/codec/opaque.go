package codec

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
)

// The pairs of methods by which a type can store itself, best first. The data
// names the pair, so it stays readable when the type gains a better one.
const (
	methodBinary = iota + 1
	methodGob    // math/big has no binary form, and big.Float's text loses its precision
	methodText
)

type (
	binaryMethods interface {
		encoding.BinaryMarshaler
		encoding.BinaryUnmarshaler
	}
	gobMethods interface {
		GobEncode() ([]byte, error)
		GobDecode([]byte) error
	}
	textMethods interface {
		encoding.TextMarshaler
		encoding.TextUnmarshaler
	}
)

// methods returns one pair of the addressable v's methods, or nils.
func methods(v reflect.Value, method byte) (marshal func() ([]byte, error), unmarshal func([]byte) error) {
	ptr := v.Addr().Interface()
	if m, ok := ptr.(binaryMethods); ok && method == methodBinary {
		return m.MarshalBinary, m.UnmarshalBinary
	}
	if m, ok := ptr.(gobMethods); ok && method == methodGob {
		return m.GobEncode, m.GobDecode
	}
	if m, ok := ptr.(textMethods); ok && method == methodText {
		return m.MarshalText, m.UnmarshalText
	}
	return nil, nil
}

// firstMethod returns the best pair that t has, or 0.
func firstMethod(t reflect.Type) byte {
	switch reflect.Zero(reflect.PointerTo(t)).Interface().(type) {
	case binaryMethods:
		return methodBinary
	case gobMethods:
		return methodGob
	case textMethods:
		return methodText
	}
	return 0
}

// opaque writes v by its own methods, and reads it back to see that they are
// exact. They may redact or round, or be promoted from an embedded field and
// know nothing of its neighbours.
func (e *encoder) opaque(v reflect.Value) error {
	if v.IsZero() && !hasNegativeZero(v) {
		e.buf = append(e.buf, 0)
		return nil
	}
	method := firstMethod(v.Type())
	return guarded(v.Type(), func() error {
		again := reflect.New(v.Type()).Elem()
		marshal, _ := methods(v, method)
		_, unmarshal := methods(again, method)
		data, err := marshal()
		if err != nil {
			return err
		}
		if err := unmarshal(bytes.Clone(data)); err != nil {
			return err
		}
		if !equal(v, again) {
			return errors.New("the value comes back different, judged by its Equal or Cmp method or else by reflect.DeepEqual")
		}
		e.buf = append(e.buf, method)
		e.uint(uint64(len(data)))
		e.buf = append(e.buf, data...)
		return nil
	})
}

// hasNegativeZero finds what IsZero overlooks.
func hasNegativeZero(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Float32, reflect.Float64:
		return math.Signbit(v.Float())
	case reflect.Complex64, reflect.Complex128:
		return math.Signbit(real(v.Complex())) || math.Signbit(imag(v.Complex()))
	case reflect.Array:
		for i := range v.Len() {
			if hasNegativeZero(v.Index(i)) {
				return true
			}
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if hasNegativeZero(v.Field(i)) {
				return true
			}
		}
	}
	return false
}

func (d *decoder) opaque(v reflect.Value) {
	method := d.byte()
	if method == 0 {
		return
	}
	data := d.take(d.uint())
	_, unmarshal := methods(v, method)
	if !d.require(unmarshal != nil) {
		return
	}
	// The clone is for methods that keep what they are given.
	if err := guarded(v.Type(), func() error { return unmarshal(bytes.Clone(data)) }); err != nil {
		d.fail(err)
	}
}

// guarded turns a panic into an error: a method may be promoted from a nil
// pointer, or trust its input.
func guarded(t reflect.Type, call func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v", r)
		}
		if err != nil {
			err = fmt.Errorf("the marshaling methods of %v: %w", t, err)
		}
	}()
	return call()
}

// equal lets a type overrule DeepEqual, since one value may have several forms in
// memory. A promoted Equal or Cmp takes another type, and so has no say.
func equal(a, b reflect.Value) bool {
	if reflect.DeepEqual(a.Addr().Interface(), b.Addr().Interface()) {
		return true
	}
	return answers(a.Addr().MethodByName("Equal"), b, true) || answers(a.Addr().MethodByName("Cmp"), b, 0)
}

// answers reports whether method takes v, or its address, and returns want.
func answers(method, v reflect.Value, want any) bool {
	if !method.IsValid() || method.Type().NumIn() != 1 || method.Type().NumOut() != 1 {
		return false
	}
	if method.Type().In(0) != v.Type() {
		v = v.Addr()
	}
	return method.Type().In(0) == v.Type() && method.Call([]reflect.Value{v})[0].Interface() == want
}
