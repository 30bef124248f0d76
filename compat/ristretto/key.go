package ristretto

import (
	"hash/maphash"
	"reflect"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/defter/defter/internal/erased"
)

// Key has the types that a key may have.
type Key interface {
	~string | ~[]byte | ~byte | ~int | ~int32 | ~int64 | ~uint | ~uint32 | ~uint64
}

// A keyCodec turns a variable of a Key type into a key of the engine's, and that into an anyKey.
type keyCodec[K string | uint64] struct {
	borrow func(erased.Ptr) K // for a lookup, which keeps nothing
	own    func(erased.Ptr) K
	wrap   func(K) anyKey
}

func textCodec(kind reflect.Kind) keyCodec[string] {
	c := keyCodec[string]{wrap: func(text string) anyKey { return anyKey{text: text, kind: kind} }}
	if kind == reflect.Slice {
		c.borrow = func(p erased.Ptr) string { return erased.View(*erased.At[[]byte](p)) }
		c.own = func(p erased.Ptr) string { return string(*erased.At[[]byte](p)) }
	} else {
		c.borrow = func(p erased.Ptr) string { return *erased.At[string](p) }
		c.own = c.borrow
	}
	return c
}

func numberCodec(kind reflect.Kind) keyCodec[uint64] {
	read := map[reflect.Kind]func(erased.Ptr) uint64{
		reflect.Int: numberAt[int], reflect.Int32: numberAt[int32], reflect.Int64: numberAt[int64],
		reflect.Uint: numberAt[uint], reflect.Uint8: numberAt[byte], reflect.Uint32: numberAt[uint32], reflect.Uint64: numberAt[uint64],
	}[kind]
	return keyCodec[uint64]{read, read, func(number uint64) anyKey { return anyKey{number: number, kind: kind} }}
}

func numberAt[T byte | int | int32 | int64 | uint | uint32 | uint64](p erased.Ptr) uint64 {
	return uint64(*erased.At[T](p))
}

// An anyKey is a Key on its way to a callback: a text or a number.
type anyKey struct {
	text   string
	number uint64
	kind   reflect.Kind
}

func isText(kind reflect.Kind) bool { return kind == reflect.String || kind == reflect.Slice }

func isSigned(kind reflect.Kind) bool { return kind >= reflect.Int && kind <= reflect.Int64 }

// copyTo assigns the key to a variable of its own type.
func (k anyKey) copyTo(v reflect.Value) {
	switch {
	case k.kind == reflect.String:
		v.SetString(k.text)
	case k.kind == reflect.Slice:
		v.SetBytes([]byte(k.text))
	case isSigned(k.kind):
		v.SetInt(int64(k.number))
	default:
		v.SetUint(k.number)
	}
}

var seed = maphash.MakeSeed()

// hash is the default for Config.KeyToHash.
func (k anyKey) hash() (key, conflict uint64) {
	if isText(k.kind) {
		return maphash.String(seed, k.text), xxhash.Sum64String(k.text)
	}
	return k.number, 0
}

func (k anyKey) String() string {
	switch {
	case isText(k.kind):
		return k.text
	case isSigned(k.kind):
		return strconv.FormatInt(int64(k.number), 10)
	default:
		return strconv.FormatUint(k.number, 10)
	}
}
