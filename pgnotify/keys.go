package pgnotify

import (
	"encoding"
	"reflect"
	"strings"

	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/fleet"
)

type textual interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

// keyTexts adds text marshaling to the tiers' names for keys, in which strings and integers are already their text.
type keyTexts struct {
	names   *fleet.KeyNames
	typ     *erased.Type
	textual bool
}

func newKeyTexts(names *fleet.KeyNames, typ *erased.Type) keyTexts {
	return keyTexts{names, typ, reflect.PointerTo(typ.Reflect()).Implements(reflect.TypeFor[textual]())}
}

func (k keyTexts) methods(key erased.Ptr) textual {
	return k.typ.Value(key).Addr().Interface().(textual)
}

// text returns what a payload says for the key. A marshaled text that does not lead back to the key is no use.
func (k keyTexts) text(key erased.Ptr) string {
	name := k.names.Name(key)
	if !k.textual {
		return name
	}
	text, err := k.methods(key).MarshalText()
	if err != nil {
		return name
	}
	if back, ok := k.unmarshal(string(text)); !ok || back != name {
		return name
	}
	return string(text)
}

// namesOf returns the name of each key that the text may mean. There can be two: the column for an integer with text
// marshaling may hold the number or the text.
func (k keyTexts) namesOf(text string) (names []string) {
	if _, ok := k.names.Key(text); ok {
		names = append(names, text)
	}
	if name, ok := k.unmarshal(text); ok && name != text {
		names = append(names, name)
	}
	if trimmed := strings.TrimRight(text, " "); names == nil && trimmed != text {
		return k.namesOf(trimmed) // the padding of a char(n)
	}
	return names
}

func (k keyTexts) unmarshal(text string) (name string, ok bool) {
	if !k.textual {
		return "", false
	}
	key := k.typ.New()
	err := k.methods(key).UnmarshalText([]byte(text))
	return k.names.Name(key), err == nil
}
