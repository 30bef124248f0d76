package defter

// A user's package compiles its own Cache[K, V], and can inline a function of an internal package
// only if this package has inlined it first: the compiler passes on no other bodies. This instance
// makes it do so. Without it a hit makes a dozen more calls. The linker drops it.
var _ = New[string, string]
