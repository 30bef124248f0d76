package defter

import "github.com/defter/defter/internal/heapsize"

// SizeOf returns the heap that v keeps alive, as MaxBytes counts it. It is for a Config.Size that
// weighs only part of a value.
//
// That is what v points to, without v itself: a number weighs nothing, and a slice weighs its array
// and all that the elements point to. No other goroutine may be changing any of it. docs/usage.md
// lists what cannot be seen.
func SizeOf(v any) int64 { return heapsize.Unboxed(v) }
