package snapshot

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/defter/defter/internal/codec"
	"github.com/defter/defter/internal/erased"
)

// A Codec is that of a cache's configuration.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// A Coder moves keys and values into records and out of them. It is for one goroutine.
type Coder struct {
	key      field
	value    field
	keys     *erased.Keys
	identity bool // a faithful copy of a key may be another key, or no key at all
	fetched  byte // keeps the reads of Prefetch from being optimized away
}

// NewCoder returns an error if c is the default codec, and would damage a key or a value.
func NewCoder(c Codec, keys *erased.Keys, values *erased.Type) (*Coder, error) {
	coder := &Coder{keys: keys, identity: codec.HasIdentity(keys.Reflect())}
	return coder, cmp.Or(coder.key.init(c, keys.Type), coder.value.init(c, values))
}

// Header describes the records that Encode makes.
func (c *Coder) Header() Header { return Header{Key: c.key.typ, Value: c.value.typ} }

// Check returns an error unless the header is that of records which Decode can read.
func (c *Coder) Check(h Header) error {
	return cmp.Or(c.key.check("keys", h.Key), c.value.check("values", h.Value))
}

// Prefetch brings what a key and value refer to into the processor's cache, ahead of Encode.
func (c *Coder) Prefetch(key, value erased.Ptr) {
	if !c.key.typ.Custom {
		c.fetched += c.key.exact.Prefetch(c.key.erased.Value(key)) + c.value.exact.Prefetch(c.value.erased.Value(value))
	}
}

// Encode sets r.Key and r.Value, which are valid until the next call.
func (c *Coder) Encode(r *Record, key, value erased.Ptr) (err error) {
	if r.Key, err = c.key.encode(key); err != nil {
		return fmt.Errorf("encoding a key: %w", err)
	}
	if c.identity {
		if again, err := c.decodeKey(r.Key); err != nil {
			return err
		} else if !c.keys.Equal(erased.Key{Ptr: again}, erased.Key{Ptr: key}) {
			return fmt.Errorf("a key of type %T would not equal its copy, since == compares an address or a clock reading in it", c.keys.Value(key).Interface())
		}
	}
	if r.Value, err = c.value.encode(value); err != nil {
		return fmt.Errorf("encoding a value: %w", err)
	}
	return nil
}

// Decode returns the record's key and value, which do not refer to the record. The variables are valid until the next call.
func (c *Coder) Decode(r *Record) (key, value erased.Ptr, err error) {
	if key, err = c.decodeKey(r.Key); err != nil {
		return key, value, err
	}
	if value, err = c.value.decode(r.Value); err != nil {
		err = fmt.Errorf("decoding a value: %w", err)
	}
	return key, value, err
}

func (c *Coder) decodeKey(data []byte) (erased.Ptr, error) {
	key, err := c.key.decode(data)
	if err == nil && c.identity && !c.keys.Value(key).Comparable() {
		err = errors.New("it cannot be hashed")
	}
	if err != nil {
		return key, fmt.Errorf("decoding a key: %w", err)
	}
	return key, nil
}

// A field codes the keys, or the values.
type field struct {
	erased *erased.Type
	typ    Type
	custom Codec
	exact  codec.Typed // used unless typ.Custom

	// Reused, so that a record costs no allocation but those of its contents.
	encoded []byte
	decoded erased.Ptr
}

func (f *field) init(c Codec, t *erased.Type) (err error) {
	f.erased, f.decoded = t, t.New()
	if _, ok := c.(codec.Default); !ok {
		f.custom, f.typ = c, Type{Custom: true, Fingerprint: codec.Shape(f.erased.Reflect())}
	} else if f.exact, err = codec.For(t.Reflect()); err == nil {
		f.typ.Fingerprint = f.exact.Fingerprint()
	}
	return err
}

func (f *field) check(what string, saved Type) error {
	switch {
	case saved == f.typ:
		return nil
	case f.typ.Custom && saved == Type{Custom: true, Fingerprint: codec.Fingerprint(f.erased.Reflect())}:
		return nil // an earlier release saved it
	case saved.Custom == f.typ.Custom:
		return fmt.Errorf("the snapshot's %s are not of type %v, or that type has changed since", what, f.erased.Reflect())
	case saved.Custom:
		return errors.New("the snapshot was saved with a Config.Codec, and this cache has none")
	default:
		return errors.New("the snapshot was saved with the default codec, and this cache has a Config.Codec")
	}
}

func (f *field) encode(p erased.Ptr) (_ []byte, err error) {
	v := f.erased.Value(p)
	if !f.typ.Custom {
		f.encoded, err = f.exact.Append(f.encoded[:0], v)
		return f.encoded, err
	}
	data, err := f.custom.Marshal(v.Interface())
	f.encoded = append(f.encoded[:0], data...) // the codec may reuse its buffer
	return f.encoded, err
}

func (f *field) decode(data []byte) (erased.Ptr, error) {
	if f.typ.Custom {
		v := reflect.New(f.erased.Reflect())
		err := f.custom.Unmarshal(bytes.Clone(data), v.Interface()) // the codec may keep either
		f.erased.Value(f.decoded).Set(v.Elem())
		return f.decoded, err
	}
	return f.decoded, f.exact.Decode(data, f.erased.Value(f.decoded))
}
