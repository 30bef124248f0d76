package snapshot

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/defter/defter/internal/codec"
)

// A Codec is that of a cache's configuration.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// A Coder moves keys and values into records and out of them. It is for one goroutine.
type Coder[K comparable, V any] struct {
	key      field[K]
	value    field[V]
	identity bool // a faithful copy of a key may be another key, or no key at all
	fetched  byte // keeps the reads of Prefetch from being optimized away
}

// NewCoder returns an error if c is the default codec, and would damage a K or a V.
func NewCoder[K comparable, V any](c Codec) (*Coder[K, V], error) {
	coder := &Coder[K, V]{identity: codec.HasIdentity(reflect.TypeFor[K]())}
	return coder, cmp.Or(coder.key.init(c), coder.value.init(c))
}

// Header describes the records that Encode makes.
func (c *Coder[K, V]) Header() Header { return Header{Key: c.key.typ, Value: c.value.typ} }

// Check returns an error unless the header is that of records which Decode can read.
func (c *Coder[K, V]) Check(h Header) error {
	return cmp.Or(c.key.check("keys", h.Key), c.value.check("values", h.Value))
}

// Prefetch brings what a key and value refer to into the processor's cache, ahead of Encode.
func (c *Coder[K, V]) Prefetch(key *K, value *V) {
	if !c.key.typ.Custom {
		c.fetched += c.key.exact.Prefetch(key) + c.value.exact.Prefetch(value)
	}
}

// Encode sets r.Key and r.Value, which are valid until the next call.
func (c *Coder[K, V]) Encode(r *Record, key *K, value *V) (err error) {
	if r.Key, err = c.key.encode(key); err != nil {
		return fmt.Errorf("encoding a key: %w", err)
	}
	if c.identity {
		if again, err := c.decodeKey(r.Key); err != nil {
			return err
		} else if again != *key {
			return fmt.Errorf("a key of type %T would not equal its copy, since == compares an address or a clock reading in it", *key)
		}
	}
	if r.Value, err = c.value.encode(value); err != nil {
		return fmt.Errorf("encoding a value: %w", err)
	}
	return nil
}

// Decode returns the record's key and value, which do not refer to the record.
func (c *Coder[K, V]) Decode(r *Record) (key K, value V, err error) {
	if key, err = c.decodeKey(r.Key); err != nil {
		return key, value, err
	}
	if value, err = c.value.decode(r.Value); err != nil {
		err = fmt.Errorf("decoding a value: %w", err)
	}
	return key, value, err
}

func (c *Coder[K, V]) decodeKey(data []byte) (K, error) {
	key, err := c.key.decode(data)
	if err == nil && c.identity && !hashable(key) {
		err = errors.New("it cannot be hashed")
	}
	if err != nil {
		return key, fmt.Errorf("decoding a key: %w", err)
	}
	return key, nil
}

func hashable(key any) bool { return key == nil || reflect.ValueOf(key).Comparable() }

// A field codes the keys, or the values.
type field[T any] struct {
	typ    Type
	custom Codec
	exact  codec.Typed[T] // used unless typ.Custom

	// Reused, so that a record costs no allocation but those of its contents.
	encoded []byte
	decoded T
}

func (f *field[T]) init(c Codec) (err error) {
	if _, ok := c.(codec.Default); !ok {
		f.custom, f.typ = c, Type{Custom: true, Fingerprint: codec.Shape(reflect.TypeFor[T]())}
	} else if f.exact, err = codec.For[T](); err == nil {
		f.typ.Fingerprint = f.exact.Fingerprint()
	}
	return err
}

func (f *field[T]) check(what string, saved Type) error {
	switch {
	case saved == f.typ:
		return nil
	case f.typ.Custom && saved == Type{Custom: true, Fingerprint: codec.Fingerprint(reflect.TypeFor[T]())}:
		return nil // an earlier release saved it
	case saved.Custom == f.typ.Custom:
		return fmt.Errorf("the snapshot's %s are not of type %v, or that type has changed since", what, reflect.TypeFor[T]())
	case saved.Custom:
		return errors.New("the snapshot was saved with a Config.Codec, and this cache has none")
	default:
		return errors.New("the snapshot was saved with the default codec, and this cache has a Config.Codec")
	}
}

func (f *field[T]) encode(v *T) (_ []byte, err error) {
	if !f.typ.Custom {
		f.encoded, err = f.exact.Append(f.encoded[:0], v)
		return f.encoded, err
	}
	data, err := f.custom.Marshal(*v)
	f.encoded = append(f.encoded[:0], data...) // the codec may reuse its buffer
	return f.encoded, err
}

func (f *field[T]) decode(data []byte) (_ T, err error) {
	if f.typ.Custom {
		var v T
		err = f.custom.Unmarshal(bytes.Clone(data), &v) // the codec may keep either
		return v, err
	}
	err = f.exact.Decode(data, &f.decoded)
	return f.decoded, err
}
