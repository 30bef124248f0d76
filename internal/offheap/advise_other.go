//go:build !linux

package offheap

// maxSlabBytes makes each chunk a slab, since the only way to give memory back is to unmap it.
const maxSlabBytes = 0

func discard([]byte)        {}
func keepPagesSmall([]byte) {}
func makeHuge([]byte)       {}
