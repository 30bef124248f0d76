package table

import "github.com/defter/defter/internal/prefetch"

// PrefetchHome is for a caller who is about to take the lock and Find a key with the hash. It needs no lock,
// unless the table is OffHeap.
func (t *Table) PrefetchHome(hash uint64) {
	seg := t.segmentOf(hash)
	home := seg.home(hash)
	prefetch.ForWrite(&seg.buckets[home])
	if t.config.Columns&Order.Set() != 0 {
		prefetch.ForWrite(&seg.columns[Order][home*slots])
	}
}

// PrefetchInsert is for a writer that may have to evict an entry, and will then insert one with the hash.
func (t *Table) PrefetchInsert(hash uint64) {
	seg := t.segmentOf(hash)
	if seg.ghosts != nil {
		prefetch.ForWrite(seg.ghostSet(seg.home(hash), moreHash(hash)))
		prefetch.ForWrite(&seg.buckets[seg.hand])
		prefetch.ForWrite(&seg.buckets[seg.next(seg.hand)])
	}
	if seg.freed != noPlace {
		prefetch.ForWrite(seg.rows.At(seg.freed).Start())
	}
	likeliest := t.newest
	if t.first != 0 {
		likeliest = t.At(t.first)
	}
	if likeliest.Found() {
		likeliest.Prefetch()
	}
}

// Prefetch asks for what removing the entry touches, and what the next entry in its place does.
func (s Slot) Prefetch() {
	seg := s.segment
	prefetch.ForWrite(s.bucket())
	prefetch.ForWrite(s.row().Start())
	for rest := seg.present; rest != 0; rest &= rest - 1 {
		prefetch.ForWrite(&seg.columns[rest.first()][s.at])
	}
}
