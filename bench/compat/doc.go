// Package compat tests and benchmarks each drop-in against the library that it replaces.
package compat
