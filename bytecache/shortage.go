package bytecache

import (
	"fmt"

	"github.com/defter/defter/internal/offheap"
)

// A shortage begins when the system refuses a chunk. The budget then falls to what the cache already has, so writers
// evict as they would at the cap. The next sweep ends it, and the system is asked again.
type shortage struct {
	tooLarge int64 // the bytes of a pair that even an empty cache may have no room for
	err      error
}

// refuses returns an error if the pair is too large to evict for. It accepts nil.
func (sh *shortage) refuses(p *pair) error {
	if sh == nil || p.bytes() < sh.tooLarge {
		return nil
	}
	return sh.err
}

// beginShortage is for a change that the system has refused. It needs st.reclaiming.
func (st *store) beginShortage(ch *change) {
	held := ch.refused.Held
	st.shortage.Store(&shortage{
		tooLarge: (held - int64(st.pool.ChunkBytes())) / 8 * 7, // the index needs room too
		err:      fmt.Errorf("bytecache: %w", ch.refused),
	})
	st.room.Limit.Bytes.Store(min(st.limit, held+st.indexBytes.Load()))
	ch.room.Refund(&st.room) // there is no memory behind it
	ch.refused = nil
	st.sweepSoon()
}

// endShortage lets the records and the index grow again.
func (st *store) endShortage() {
	st.indexRefused.Store(false)
	if st.shortage.Load() == nil {
		return
	}
	st.reclaiming.Lock()
	defer st.reclaiming.Unlock()
	st.room.Limit.Bytes.Store(st.limit)
	st.shortage.Store(nil)
}

// indexMayGrowLocked reports whether the system has room for a larger segment. Without it, the index would take the segment
// from the Go heap.
func (st *store) indexMayGrowLocked(s *shard) bool {
	const (
		smallIndex   = 16 << 10 // lies on the heap in any case
		segmentBytes = 1 << 20  // more than any takes
	)
	switch {
	case s.index.Bytes() < smallIndex:
		return true
	case st.indexRefused.Load():
		return false
	case offheap.HasRoom(segmentBytes):
		return true
	}
	st.indexRefused.Store(true)
	st.sweepSoon()
	return false
}
