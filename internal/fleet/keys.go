package fleet

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"reflect"
	"strconv"
	"strings"

	"github.com/defter/defter/internal/codec"
	"github.com/defter/defter/internal/erased"
)

// KeyNames gives each key of one type a name that is the same in every process. Two keys have one name
// only if they are equal. A string is its own name; docs/fleet-protocol.md specifies the others.
type KeyNames struct {
	// Type tells the type from others whose keys may have the same names. It is empty for string.
	Type string

	keys     *erased.Type
	isString bool
}

var addrType = reflect.TypeFor[netip.Addr]()

func newKeyNames(keys *erased.Type) (*KeyNames, error) {
	t := keys.Reflect()
	if err := checkKeyType(t, "key"); err != nil {
		return nil, fmt.Errorf("keys of type %v cannot be shared: %w", t, err)
	}
	n := &KeyNames{keys: keys, isString: t.Kind() == reflect.String}
	if t != reflect.TypeFor[string]() {
		n.Type = fmt.Sprintf("%016x", codec.Shape(t))
	}
	return n, nil
}

func checkKeyType(t reflect.Type, path string) error {
	switch t.Kind() {
	case reflect.Pointer, reflect.UnsafePointer, reflect.Chan, reflect.Interface:
		return fmt.Errorf("%s is a %v, which another process cannot compare; use strings, numbers, and arrays and structs of them", path, t)
	case reflect.Array:
		return checkKeyType(t.Elem(), path+"[i]")
	case reflect.Struct:
		for f := range t.Fields() {
			if t == addrType || f.Name == "_" {
				continue
			}
			if err := checkKeyType(f.Type, path+"."+f.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// Name returns the key's name.
func (n *KeyNames) Name(key erased.Ptr) string {
	if n.isString {
		return *erased.At[string](key)
	}
	var name []byte
	eachPart(n.keys.Value(key), func(part reflect.Value) { name = append(appendPart(name, part), ',') })
	return strings.TrimSuffix(string(name), ",")
}

// Key is the inverse of Name. It reports whether the name is that of any key.
func (n *KeyNames) Key(name string) (key erased.Ptr, ok bool) {
	key = n.keys.New()
	if n.isString {
		*erased.At[string](key) = name
		return key, true
	}
	rest := name
	eachPart(n.keys.Value(key), func(part reflect.Value) { rest = parsePart(rest, part) })
	return key, n.Name(key) == name
}

// eachPart visits, in order, the parts of v that == compares. They can be set even if they are unexported.
func eachPart(v reflect.Value, visit func(part reflect.Value)) {
	switch t := v.Type(); {
	case t.Kind() == reflect.Struct && t != addrType:
		for i := range t.NumField() {
			if f := t.Field(i); f.Name != "_" {
				eachPart(reflect.NewAt(f.Type, v.Field(i).Addr().UnsafePointer()).Elem(), visit)
			}
		}
	case t.Kind() == reflect.Array && t.Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			eachPart(v.Index(i), visit)
		}
	default:
		visit(v)
	}
}

func appendPart(b []byte, part reflect.Value) []byte {
	switch {
	case part.CanInt():
		return strconv.AppendInt(b, part.Int(), 10)
	case part.CanUint():
		return strconv.AppendUint(b, part.Uint(), 10)
	case part.CanFloat():
		return appendFloat(b, part.Float())
	case part.CanComplex():
		return appendFloat(append(appendFloat(b, real(part.Complex())), ';'), imag(part.Complex()))
	case part.Kind() == reflect.Bool:
		return strconv.AppendBool(b, part.Bool())
	case part.Kind() == reflect.Array:
		return hex.AppendEncode(b, part.Bytes())
	case part.Kind() == reflect.String:
		return appendCounted(b, part.String())
	}
	text, _ := part.Interface().(netip.Addr).MarshalText() // it never fails
	return appendCounted(b, string(text))
}

// appendFloat writes hexadecimal, which is exact, and leaves a release of Go no digits to choose.
func appendFloat(b []byte, f float64) []byte {
	if f == 0 { // -0 equals 0
		f = 0
	}
	return strconv.AppendFloat(b, f, 'x', -1, 64)
}

func appendCounted(b []byte, s string) []byte {
	return append(append(strconv.AppendInt(b, int64(len(s)), 10), ':'), s...)
}

// parsePart sets the part from the start of a name, and returns the rest. It ignores errors, since the
// key then has another name.
func parsePart(name string, part reflect.Value) (rest string) {
	text, rest, _ := strings.Cut(name, ",")
	switch {
	case part.CanInt():
		n, _ := strconv.ParseInt(text, 10, 64)
		part.SetInt(n)
	case part.CanUint():
		n, _ := strconv.ParseUint(text, 10, 64)
		part.SetUint(n)
	case part.CanFloat():
		part.SetFloat(parseFloat(text))
	case part.CanComplex():
		re, im, _ := strings.Cut(text, ";")
		part.SetComplex(complex(parseFloat(re), parseFloat(im)))
	case part.Kind() == reflect.Bool:
		part.SetBool(text == "true")
	case part.Kind() == reflect.Array:
		data, _ := hex.DecodeString(text)
		copy(part.Bytes(), data)
	case part.Kind() == reflect.String:
		text, rest = cutCounted(name)
		part.SetString(text)
	default:
		text, rest = cutCounted(name)
		addr, _ := netip.ParseAddr(text)
		part.Set(reflect.ValueOf(addr))
	}
	return rest
}

func parseFloat(text string) float64 {
	f, _ := strconv.ParseFloat(text, 64)
	return f
}

func cutCounted(name string) (text, rest string) {
	count, rest, _ := strings.Cut(name, ":")
	n, _ := strconv.Atoi(count)
	n = min(max(n, 0), len(rest))
	return rest[:n], strings.TrimPrefix(rest[n:], ",")
}
