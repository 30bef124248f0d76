package table

import "github.com/defter/defter/internal/prefetch"

// PrefetchHome is for a caller who is about to take the lock and Find a key with the hash. It needs no lock,
// unless the table is OffHeap.
func (t *Table[K, V]) PrefetchHome(hash uint64) {
	seg := t.segmentOf(hash)
	home := seg.home(hash)
	prefetch.ForWrite(&seg.buckets[home])
	if t.config.Columns&Order.Set() != 0 {
		prefetch.ForWrite(&seg.columns[Order][home*slots])
	}
}

// PrefetchInsert is for a writer that may have to evict an item, and will then insert one with the hash.
func (t *Table[K, V]) PrefetchInsert(hash uint64) {
	seg := t.segmentOf(hash)
	if seg.ghosts != nil {
		prefetch.ForWrite(seg.ghostSet(seg.home(hash), moreHash(hash)))
		prefetch.ForWrite(&seg.buckets[seg.hand])
		prefetch.ForWrite(&seg.buckets[seg.next(seg.hand)])
	}
	if seg.freed != noPlace && !isBoxed[K, V]() {
		prefetch.ForWrite(&seg.records[seg.freed])
	}
	likeliest := t.newest
	if t.first != 0 {
		likeliest = t.At(t.first)
	}
	if likeliest.Found() {
		likeliest.Prefetch()
	}
}

// Prefetch asks for what removing the item touches, and what the next item in its place does.
func (s Slot[K, V]) Prefetch() {
	seg := s.segment
	prefetch.ForWrite(s.bucket())
	if !isBoxed[K, V]() {
		prefetch.ForWrite(&seg.records[s.place])
	}
	if seg.texts.width() != 0 {
		prefetch.ForWrite(seg.texts.row(s.place))
	}
	for rest := seg.present; rest != 0; rest &= rest - 1 {
		prefetch.ForWrite(&seg.columns[rest.first()][s.at])
	}
}
