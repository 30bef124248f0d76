package codec

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Shape identifies any type for data that another codec wrote. Such a codec may
// go by struct tags, or reach unexported fields, so both count.
func Shape(t reflect.Type) uint64 {
	d := describer{tags: true, unexported: true, seen: map[reflect.Type]int{}}
	d.printf("shape ") // so that no Shape is any type's Fingerprint
	d.write(t)
	return xxhash.Sum64String(d.text.String())
}

// Fingerprint identifies any type by its names and visible structure. Snapshots of
// earlier releases have it in place of a Shape.
func Fingerprint(t reflect.Type) uint64 { return fingerprint(t, nil) }

func fingerprint(t reflect.Type, opaque map[reflect.Type]bool) uint64 {
	return xxhash.Sum64String(describe(t, opaque))
}

// describe spells t out. The text is stored data, by way of its hash.
//
// It has the names of types, so that Celsius is not read as Fahrenheit, but not
// their packages, so that a type may move, and two programs may each declare it.
// A type whose structure is hidden is known by its package and name alone.
func describe(t reflect.Type, opaque map[reflect.Type]bool) string {
	d := describer{opaque: opaque, seen: map[reflect.Type]int{}}
	d.write(t)
	return d.text.String()
}

type describer struct {
	text   strings.Builder
	opaque map[reflect.Type]bool
	seen   map[reflect.Type]int // declared types, numbered as they are spelled out

	tags, unexported bool // whether they are spelled out
}

func (d *describer) printf(format string, args ...any) { fmt.Fprintf(&d.text, format, args...) }

func (d *describer) write(t reflect.Type) {
	if t.PkgPath() != "" {
		name, _, _ := strings.Cut(t.Name(), "[") // type arguments show in the structure
		if d.opaque[t] || t.PkgPath() == "time" {
			d.printf("%s.%s", t.PkgPath(), t.Name())
			return
		}
		if n, ok := d.seen[t]; ok {
			d.printf("#%d", n)
			return
		}
		d.seen[t] = len(d.seen)
		d.printf("%s=", name)
	}
	switch t.Kind() {
	case reflect.Pointer:
		d.printf("*")
		d.write(t.Elem())
	case reflect.Slice:
		d.printf("[]")
		d.write(t.Elem())
	case reflect.Array:
		d.printf("[%d]", t.Len())
		d.write(t.Elem())
	case reflect.Map:
		d.printf("map[")
		d.write(t.Key())
		d.printf("]")
		d.write(t.Elem())
	case reflect.Struct:
		d.printf("{")
		for f := range t.Fields() {
			if visible(f) || d.unexported {
				d.writeField(f)
			}
		}
		d.printf("}")
	default:
		d.printf("%v", t.Kind())
	}
}

func (d *describer) writeField(f reflect.StructField) {
	// The insides of another package's type, such as those of an unexported mutex,
	// change with its releases and say nothing of the data.
	if d.unexported && !f.IsExported() && isForeign(f.Type, f.PkgPath) {
		d.unexported = false
		defer func() { d.unexported = true }()
	}
	d.printf("%s ", f.Name)
	d.write(f.Type)
	if d.tags && f.Tag != "" {
		d.printf(" %q", f.Tag)
	}
	d.printf(";")
}

// isForeign reports whether t, or what it holds, is declared outside the package.
func isForeign(t reflect.Type, pkg string) bool {
	if t.PkgPath() != "" {
		return t.PkgPath() != pkg
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return isForeign(t.Elem(), pkg)
	}
	return false
}
