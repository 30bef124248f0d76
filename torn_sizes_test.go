//go:build allsizes

// Each type of cache takes seconds to compile, so these run only with -tags allsizes.

package defter

import "testing"

func TestNoTornBytesOfAnySize(t *testing.T) {
	hammerBytes[[3]byte](t)
	hammerBytes[[8]byte](t)
	hammerBytes[[12]byte](t)
	hammerBytes[[33]byte](t)
	hammerBytes[[64]byte](t)
	hammerBytes[[120]byte](t)
	hammerBytes[[257]byte](t)
	hammerBytes[[1000]byte](t)
}

func TestNoTornWords(t *testing.T) {
	hammer(t, intKey, func(n int) [2]int { return [2]int{n, -n} }, sameValue)
}

func TestNoTornLargeStructs(t *testing.T) {
	type large struct {
		head  padded
		words [40]int
		text  string
		tail  [3]byte
	}
	newLarge := func(n int) large {
		return large{newPadded(n), [40]int{0: n, 20: n, 39: n}, freshString(n), [3]byte{2: byte(n)}}
	}
	hammer(t, freshString, newLarge, func(got, want large) bool {
		return got.head.same(want.head) && got.words == want.words && got.text == want.text && got.tail == want.tail
	})
}
