package pagecache

import (
	"net/http"
	"time"
)

// A handler that flushes may be writing a page in pieces, as a reverse proxy does, or a stream that never
// ends. Nothing in the header tells them apart. So its visitor gets the bytes as they come while the cache
// keeps a copy, and the others wait only for streamPatience. A response that ends later is still stored.
const streamPatience = 500 * time.Millisecond

// flush is the handler's Flush.
func (rn *render) flush() error {
	if _, refreshing := rn.w.(*nobody); refreshing {
		return nil
	}
	if rn.recording && rn.spill == nil {
		if asksForBytes(rn.r.Header) && declaredLength(canonical(rn.header)) >= 0 {
			return nil // its range is cut from the whole, which is no stream
		}
		rn.patience = time.AfterFunc(streamPatience, rn.load.dismiss)
		rn.release()
		if _, ok := rn.audience(canonical(rn.w.Header())); !ok { // as outer middleware has left it
			rn.stream()
		}
	}
	return rn.excuse(http.NewResponseController(rn.w).Flush())
}

// excuse hides a failure to reach the visitor for as long as others may be waiting for the page.
// A handler that learns of one is likely to stop short, so its response is not stored.
func (rn *render) excuse(err error) error {
	if err == nil || rn.load != nil && rn.load.awaited() {
		return nil
	}
	rn.land(nil)
	return err
}
