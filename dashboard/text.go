package dashboard

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/defter/defter"
)

const maxTextBytes = 200

// The outcomes of a load.
const (
	outcomeOK       = "ok"
	outcomeNotFound = "not found"
	outcomePanic    = "panic"
	outcomeTimeout  = "timeout"
	outcomeError    = "error"
	outcomeStuck    = "stuck" // it has not ended
)

// outcome classifies a load in fixed words. An error's own text may quote a key or a value.
func outcome(err error) string {
	var panicked *defter.PanicError
	switch {
	case err == nil:
		return outcomeOK
	case errors.As(err, &panicked):
		return outcomePanic
	case errors.Is(err, defter.ErrNotFound):
		return outcomeNotFound
	case errors.Is(err, context.DeadlineExceeded):
		return outcomeTimeout
	default:
		return outcomeError
	}
}

// keyText prints a key. A pointer is its address, unless it can print itself: what it points to
// is no part of the key, and may be changing, or be the value.
func keyText(key any) string {
	verb := "%v"
	if _, ok := key.(fmt.Stringer); !ok && reflect.ValueOf(key).Kind() == reflect.Pointer {
		verb = "%p"
	}
	return legible(clip(fmt.Sprintf(verb, key)))
}

// groupName clips a long name, and adds a hash of the whole so that it stays apart from its like.
func groupName(name string) string {
	if len(name) <= maxTextBytes {
		return name
	}
	return clip(name) + " #" + strconv.FormatUint(xxhash.Sum64String(name), 16)
}

// clip shortens s to about maxTextBytes, between two characters.
func clip(s string) string {
	if len(s) <= maxTextBytes {
		return s
	}
	end := maxTextBytes
	for end > maxTextBytes-utf8.UTFMax && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + "…"
}

// legible quotes s, as Go would, if it is empty or holds anything that a reader could not see.
func legible(s string) string {
	hidden := func(r rune) bool { return r == utf8.RuneError || !strconv.IsPrint(r) }
	if s == "" || strings.ContainsFunc(s, hidden) {
		return strconv.Quote(s)
	}
	return s
}
