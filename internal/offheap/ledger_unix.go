//go:build unix

package offheap

import (
	"maps"
	"runtime"
	"slices"
	"sync"
)

const (
	// manyBlocks bounds the holes between blocks. Linux allows a process 65,530 mappings, and counts a run of
	// neighbours as one. So while more blocks than this are in use, one that is given back keeps its addresses.
	manyBlocks = 1 << 14
	// leastToCollect is the least memory that is worth a collection.
	leastToCollect = 64 << 20
)

// ledger has the blocks of the whole process, since the system's limits are on that.
var ledger = blockLedger{kept: map[int][][]byte{}}

type blockLedger struct {
	mu     sync.Mutex       // guards the rest
	blocks int              // in use
	bytes  int64            // of those
	least  int64            // of bytes, since CollectIfGrown last started a collection
	kept   map[int][][]byte // mapped, but not resident; by size
}

// CollectIfGrown starts a collection if the mapped memory has doubled. The collector does not count that memory, so
// nothing else would make it look for owners that have been dropped.
func CollectIfGrown() {
	ledger.mu.Lock()
	defer ledger.mu.Unlock()
	if ledger.bytes >= max(leastToCollect, 2*ledger.least) {
		ledger.least = ledger.bytes
		go runtime.GC()
	}
}

func (l *blockLedger) bytesInUse() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bytes
}

func (l *blockLedger) add(block []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.countLocked(1, len(block))
}

// reuse returns a kept block of the size, or nil.
func (l *blockLedger) reuse(size int) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	kept := l.kept[size]
	if len(kept) == 0 {
		return nil
	}
	block := pop(&kept)
	l.kept[size] = kept
	l.countLocked(1, size)
	return block
}

// remove returns the blocks to unmap, in an order that makes no needless hole.
func (l *blockLedger) remove(block []byte) [][]byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.countLocked(-1, -len(block))
	l.kept[len(block)] = append(l.kept[len(block)], block)
	if maxSlabBytes > 0 && l.blocks > manyBlocks {
		discard(block)
		return nil
	}
	blocks := slices.Concat(slices.Collect(maps.Values(l.kept))...)
	clear(l.kept)
	sortByAddress(blocks)
	return blocks
}

func (l *blockLedger) countLocked(blocks, bytes int) {
	l.blocks += blocks
	l.bytes += int64(bytes)
	l.least = min(l.least, l.bytes)
}
