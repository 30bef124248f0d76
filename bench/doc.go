// Package bench holds the benchmarks of defter and its peers. The commands
// compare and replay, and the tests of linearizability and protobuf, are in its subfolders.
package bench
