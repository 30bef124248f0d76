package table

import (
	"sync"

	"github.com/defter/defter/internal/prefetch"
)

// PrefetchHome is for a caller who is about to take the lock, if it has yet to, and Find a key with the hash. It needs
// no lock, unless the table is OffHeap.
func (t *Table) PrefetchHome(hash uint64, lock *sync.Mutex) {
	seg := t.segmentOf(hash)
	home := seg.home(hash)
	if order := seg.columns[Order]; order != nil {
		prefetch.ForWriteBoth(&seg.buckets[home], &order[home*slots])
		prefetch.ForWrite(lock)
		return
	}
	prefetch.ForWriteBoth(&seg.buckets[home], lock)
}

// PrefetchInsert is for a writer that may have to evict an entry, and will then insert one with the hash.
func (t *Table) PrefetchInsert(hash uint64) {
	if t.first != 0 {
		t.At(t.first).Prefetch()
		return
	}
	if seg := t.segmentOf(hash); seg.ghosts != nil {
		prefetch.ForWriteBoth(seg.ghostSet(seg.home(hash), moreHash(hash)), &seg.buckets[seg.hand])
	}
}

// Prefetch asks for what removing the entry touches, and what the next entry in its place does.
func (s Slot) Prefetch() {
	prefetch.ForWriteBoth(s.bucket, s.row().Start())
	for rest := s.segment.present; rest != 0; rest &= rest - 1 {
		prefetch.ForWrite(&s.segment.columns[rest.first()][s.at])
	}
}
