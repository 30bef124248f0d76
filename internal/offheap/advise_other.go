//go:build !linux

package offheap

// discard gives a block's memory back, and reports whether it is still mapped.
func discard(block []byte) (stillMapped bool) {
	Unmap(block)
	return false
}

func keepPagesSmall([]byte) {}
