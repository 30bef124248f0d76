package offheap

import "syscall"

// discard gives a block's memory back, and reports whether it is still mapped. Unmapping scattered blocks
// would leave more mappings than Linux allows a process.
func discard(block []byte) (stillMapped bool) {
	err := syscall.Madvise(block, syscall.MADV_DONTNEED)
	if err != nil { // the process has locked its memory
		Unmap(block)
	}
	return err == nil
}

// keepPagesSmall stops transparent huge pages from making resident what was discarded or never touched.
func keepPagesSmall(block []byte) {
	_ = syscall.Madvise(block, syscall.MADV_NOHUGEPAGE) // it fails on a kernel that has none
}
