//go:build !unix

package offheap

// Map returns zeroed memory.
func Map(bytes int) ([]byte, error) { return make([]byte, bytes), nil }

// Unmap leaves what Map returned to the collector.
func Unmap([]byte) {}
