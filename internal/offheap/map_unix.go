//go:build unix

package offheap

import (
	"os"
	"syscall"
)

const (
	// headroom is left to the rest of the process, because the Go runtime dies when it is refused memory.
	headroom = 16 << 20
	// granule divides the size of every mapping, so that the next one can fill any hole. The system limits
	// the number of holes, and pages that are never touched cost nothing.
	granule = 64 << 10
)

// Map returns zeroed memory, or the system's error.
func Map(bytes int) ([]byte, error) {
	trial, err := mmap(bytes + headroom)
	if err != nil {
		return nil, err
	}
	Unmap(trial)
	block, err := mmap((bytes + granule - 1) / granule * granule)
	if err != nil {
		return nil, err
	}
	keepPagesSmall(block)
	return block[:bytes], nil
}

func mmap(bytes int) ([]byte, error) {
	block, err := syscall.Mmap(-1, 0, bytes, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	return block, os.NewSyscallError("mmap", err)
}

// Unmap gives back what Map returned.
func Unmap(block []byte) {
	// It fails only if the process has reached its limit on mappings. The block then stays mapped and
	// unused, which is all that a caller could do about it.
	_ = syscall.Munmap(block[:cap(block)])
}
