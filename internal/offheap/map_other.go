//go:build !unix

package offheap

// Map returns zeroed memory.
func Map(bytes int) ([]byte, error) { return make([]byte, bytes), nil }

// Unmap leaves what Map returned to the collector.
func Unmap([]byte) {}

// CollectIfGrown has nothing to do, since the collector counts this memory.
func CollectIfGrown() {}

// HasRoom knows of no limit.
func HasRoom(int64) bool { return true }

func mapLeaving(bytes int, _ int64) ([]byte, error) { return Map(bytes) }
