// Package bench holds the benchmarks of defter and its peers. The commands
// compare and replay, and the linearizability tests, are in its subfolders.
package bench
