// Package linearizability has only tests. They record what many goroutines saw of one cache, and ask
// Porcupine whether some order of the calls, one at a time, explains it all.
package linearizability
