package offheap

import "syscall"

// maxSlabBytes is not 0, because a part of a slab can be discarded.
const maxSlabBytes = 16 << 20

// discard gives a block's memory back, and leaves it mapped and zeroed. Unmapping scattered blocks would leave more
// mappings than Linux allows a process.
func discard(block []byte) {
	const dontNeedLocked = 24 // MADV_DONTNEED_LOCKED, since Linux 5.18
	err := syscall.Madvise(block, syscall.MADV_DONTNEED)
	if err != nil { // the process has locked its memory
		err = syscall.Madvise(block, dontNeedLocked)
	}
	if err != nil { // an older kernel keeps it until it is unmapped
		clear(block)
	}
}

// keepPagesSmall stops transparent huge pages from making resident what was discarded or never touched.
func keepPagesSmall(block []byte) {
	_ = syscall.Madvise(block, syscall.MADV_NOHUGEPAGE) // it fails on a kernel that has none
}

// makeHuge faults in a huge page, if the system has one to give. The advice is then withdrawn, which leaves the
// page as it is, and joins the mapping to its neighbours again.
func makeHuge(page []byte) {
	_ = syscall.Madvise(page, syscall.MADV_HUGEPAGE) // as above
	page[0] = 0
	keepPagesSmall(page)
}
