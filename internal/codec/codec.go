// Package codec turns values into bytes and back exactly, or returns an error.
//
// The standard encodings lose data without a word, and a cache would then serve
// the damaged value as if it were the real one. gob and JSON both skip
// unexported fields and a time's zone rules, and both read one type's data into
// another. gob also turns an empty slice, and a pointer to a zero value, into
// nil. JSON rewrites invalid UTF-8, has no NaN, and makes a float64 of every
// number in an interface.
//
// Exact means that the copy has the same type and contents: nil stays apart from
// empty, and floats keep their bits. What belongs to the process and not to the
// value is left behind: a slice's spare capacity, a time's monotonic reading, and
// the fact that two references shared their target.
//
// The bytes are stored data, which every later release must read.
// docs/snapshots.md specifies them.
package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
)

const (
	// MaxSize is the most bytes that one value may take.
	MaxSize = 256 << 20
	// MaxDepth is how far pointers, slices, maps and interfaces may nest.
	MaxDepth = 10_000

	version    = 1
	headerSize = 1 + 8 // the version and the type's fingerprint
)

// Default is the codec of a cache that was given none. It is safe for concurrent use.
type Default struct{}

// Marshal encodes v, with a fingerprint of its type.
func (Default) Marshal(v any) ([]byte, error) {
	t := reflect.TypeOf(v)
	if v == nil {
		t = anyType
	}
	s, err := schemaOf(t)
	if err != nil {
		return nil, err
	}
	value := reflect.New(t).Elem()
	if v != nil {
		value.Set(reflect.ValueOf(v))
	}
	header := append(make([]byte, 0, 64), version)
	return s.append(binary.LittleEndian.AppendUint64(header, s.fingerprint), value)
}

// Unmarshal decodes data into v, a pointer to the type that Marshal was given.
// It keeps no reference to data, and after an error *v equals what it was.
func (Default) Unmarshal(data []byte, v any) error {
	ptr := reflect.ValueOf(v)
	if ptr.Kind() != reflect.Pointer || ptr.IsNil() {
		return fmt.Errorf("codec: Unmarshal needs a non-nil pointer, not %T", v)
	}
	if len(data) < headerSize {
		return fmt.Errorf("codec: %w", errShort)
	}
	if data[0] != version {
		return fmt.Errorf("codec: the data has version %d, and this release reads version %d", data[0], version)
	}
	target := ptr.Elem()
	s, err := schemaToRead(target.Type(), binary.LittleEndian.Uint64(data[1:]))
	if err != nil {
		return err
	}
	if s.root.typ == target.Type() && target.IsZero() { // as it mostly is, which spares a copy
		if err = s.decode(data[headerSize:], target); err != nil {
			target.SetZero()
		}
		return err
	}
	value := reflect.New(s.root.typ).Elem()
	if err := s.decode(data[headerSize:], value); err != nil {
		return err
	}
	target.Set(value)
	return nil
}

// schemaToRead returns the schema that has the fingerprint, if it suits a t.
func schemaToRead(t reflect.Type, fingerprint uint64) (*schema, error) {
	s, err := schemaOf(t)
	if err != nil || s.fingerprint == fingerprint {
		return s, err
	}
	if t.Kind() == reflect.Interface {
		// Marshal never sees an interface, only what it held.
		for _, held := range dynamicTypes {
			if s, err := schemaOf(held); err == nil && s.fingerprint == fingerprint && held.AssignableTo(t) {
				return s, nil
			}
		}
		return nil, fmt.Errorf("codec: the data's type cannot be read into the interface %v; use a concrete type or a Codec", t)
	}
	return nil, fmt.Errorf("codec: the data was written from another type than %v", t)
}

// Typed is Default for many values of one type. It writes no header, so the
// caller must store the Fingerprint and compare it before decoding.
type Typed struct{ schema *schema }

// For returns the codec for a type, or the reason why its values cannot be stored exactly.
func For(t reflect.Type) (Typed, error) {
	s, err := schemaOf(t)
	return Typed{s}, err
}

// Fingerprint identifies the type and its encoding.
func (c Typed) Fingerprint() uint64 { return c.schema.fingerprint }

// Append appends the encoding of v, which is addressable, to buf.
func (c Typed) Append(buf []byte, v reflect.Value) ([]byte, error) { return c.schema.append(buf, v) }

// Decode sets v to the value in data. After an error, v is of no use.
func (c Typed) Decode(data []byte, v reflect.Value) error {
	v.SetZero()
	return c.schema.decode(data, v)
}

var (
	errShort   = errors.New("the data ends too soon")
	errInvalid = errors.New("the data is malformed")
	errDeep    = fmt.Errorf("the value is nested more than %d deep", MaxDepth)
	errLarge   = fmt.Errorf("the value takes more than %d MiB", MaxSize>>20)
	errCycle   = errors.New("the value contains itself")
)
