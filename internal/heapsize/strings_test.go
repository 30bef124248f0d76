package heapsize

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

func copied[T any](v T) T {
	For(reflect.TypeFor[T]()).CopyStrings(unsafe.Pointer(&v))
	return v
}

type word string

func (w word) String() string { return string(w) }

func TestCopiesKeepNoLine(t *testing.T) {
	type row struct {
		id    int
		inner struct{ name string }
		pair  [2]string
		extra any
		shown fmt.Stringer
	}
	cut := func(i int) row {
		line := text(1 << 16)
		r := row{id: i, pair: [2]string{line[:maxCopied], line[9:9]}, extra: [1]string{line[:100]}, shown: word(line[5:50])}
		r.inner.name = line[1 : 2*maxCopied]
		return r
	}
	original := cut(1)
	assert.Equal(t, original, copied(original))
	agrees(t, "rows", func(i int) row { return copied(cut(i)) })
}

func TestWhatNeedsNoCopyGetsNone(t *testing.T) {
	type tagged struct {
		shared string `defter:"-"`
	}
	same := func(a, b string) bool { return unsafe.StringData(a) == unsafe.StringData(b) }
	short := text(100)
	assert.False(t, same(short, copied(short)))
	assert.True(t, same(short, copied(tagged{short}).shared))
	assert.True(t, same("a literal", copied("a literal")))
	for length := maxCopied + 1; length < 2*largeAbove; length += 61 {
		whole := text(length)
		assert.True(t, same(whole, copied(whole)), length)
	}

	var boxed any = short
	copied(boxed)
	assert.True(t, same(short, boxed.(string)), "the caller's box was changed")

	skipUnderRace(t)
	assert.Zero(t, testing.AllocsPerRun(100, func() { copied(product{name: "a literal"}) }))
}

// BenchmarkCopy shows what maxCopied saves, to set beside the cost of a Set.
func BenchmarkCopy(b *testing.B) {
	for length := 16; length <= 64<<10; length *= 4 {
		s := text(length)
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			for b.Loop() {
				s = strings.Clone(s)
			}
		})
	}
}
