// The plugin weighs values for the host.
package main

import "github.com/defter/defter/internal/heapsize"

// Weigh is looked up by the host.
func Weigh(v any) int64 { return heapsize.Unboxed(v) }
