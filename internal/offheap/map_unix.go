//go:build unix

package offheap

import (
	"os"
	"syscall"
)

// The Go runtime dies when it is refused memory, so some is left to it.
const (
	// leastHeadroom is left under a limit of any kind.
	leastHeadroom = 16 << 20
	// heapHeadroom is left as well under a limit that is known. The heap takes addresses 64 MiB at a time.
	heapHeadroom = 128 << 20
)

// granule divides the size of every mapping, so that the next one can fill any hole. The system limits
// the number of holes, and pages that are never touched cost nothing.
const granule = 64 << 10

// HasRoom reports whether the known limits on the process let Map take so many bytes more.
func HasRoom(bytes int64) bool { return hasRoomLeaving(bytes, 0) }

// hasRoomLeaving lets a process that has little to spare map a fifth of it.
func hasRoomLeaving(bytes, headroom int64) bool {
	headroom = max(headroom, min(heapHeadroom, 4*(ledger.bytesInUse()+bytes)))
	return bytes+leastHeadroom+headroom <= unused()
}

// Map returns zeroed memory, or the system's error.
func Map(bytes int) ([]byte, error) { return mapLeaving(bytes, 0) }

// mapLeaving is Map with at least so much headroom under the known limits.
func mapLeaving(bytes int, headroom int64) ([]byte, error) {
	size := (bytes + granule - 1) / granule * granule
	if block := ledger.reuse(size); block != nil {
		return block[:bytes], nil
	}
	if !hasRoomLeaving(int64(size), headroom) {
		return nil, os.NewSyscallError("mmap", syscall.ENOMEM)
	}
	trial, err := mmap(size + leastHeadroom)
	if err != nil {
		return nil, err
	}
	munmap(trial)
	block, err := mmap(size)
	if err != nil {
		return nil, err
	}
	keepPagesSmall(block)
	ledger.add(block)
	return block[:bytes], nil
}

func mmap(bytes int) ([]byte, error) {
	block, err := syscall.Mmap(-1, 0, bytes, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	return block, os.NewSyscallError("mmap", err)
}

// Unmap gives back what Map returned.
func Unmap(block []byte) {
	for _, block := range ledger.remove(block[:cap(block)]) {
		munmap(block)
	}
}

func munmap(block []byte) {
	// It fails only if the process has reached its limit on mappings. The block then stays mapped and
	// unused, which is all that a caller could do about it.
	_ = syscall.Munmap(block)
}
