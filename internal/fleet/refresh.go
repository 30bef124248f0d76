package fleet

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// L1 decides when to refresh an entry, and the fetch then finds out whether the record is due too.

// suffices reports whether a valid record is fresh enough for the request.
func (m *Member) suffices(r *request) bool {
	if r.head != r.firstHead { // it is the load that was waited for
		return true
	}
	// A record that is due would be no use to a refresh.
	return time.Now().Before(r.previous.deadline) && (!r.refreshing || !m.isDue(r.previous))
}

func (m *Member) isDue(e *entry) bool {
	// As in the local cache, a value that is born inside the window lives half its time first.
	window := m.localCfg.RefreshBefore
	if e.life > 0 && e.life <= window {
		window = e.life / 2
	}
	return time.Until(e.deadline) <= window || m.isAged(e)
}

func (m *Member) isAged(e *entry) bool {
	left, ok := m.untilRefresh(e)
	return ok && left <= 0
}

// untilRefresh returns how long the entry has until its RefreshAfter, if it has one.
func (m *Member) untilRefresh(e *entry) (left time.Duration, ok bool) {
	after := cmp.Or(e.refreshAfter, m.localCfg.RefreshAfter)
	if after == 0 {
		return 0, false
	}
	return after - max(time.Since(e.born), 0), true
}

// agedKeys are the misses that were answered with a record past its RefreshAfter. Their caller starts the
// refresh, since a key that L1 does not keep for long might never get the hit that does.
type agedKeys struct {
	mu       sync.Mutex // guards requests
	requests []*request
}

func (f *fetch) noteAge(r *request) {
	if f.aged == nil || !f.isAged(r.previous) {
		return
	}
	f.aged.mu.Lock()
	defer f.aged.mu.Unlock()
	f.aged.requests = append(f.aged.requests, r)
}

// takeAged leaves out the keys that L1 has not kept.
func (f *fetch) takeAged() []*request {
	f.aged.mu.Lock()
	aged := f.aged.requests
	f.aged.requests = nil
	f.aged.mu.Unlock()
	return slices.DeleteFunc(aged, func(r *request) bool {
		held, _ := f.l1.Held(r.key)
		return !held.Live
	})
}

// prolong keeps a short local TTL from ending L1's entry during its refresh, when readers would have to wait
// beside a live record. The entry must be known to have come from that record.
func (f *fetch) prolong(r *request) {
	ttl, e := f.localCfg.TTL, r.previous
	if ttl <= 0 || ttl > MaxLife || !r.refreshing || !e.deadline.After(r.held.Expires) || r.prolonged {
		return
	}
	if longest := time.Duration(float64(ttl) * (1 + f.localCfg.Jitter)); e.born.After(r.held.Expires.Add(-longest)) {
		return
	}
	if held, ok := f.l1.Retime(r.key, *r.held, e.deadline); ok {
		r.held, r.prolonged = &held, true
		f.prolonged = append(f.prolonged, r)
	}
}

// endProlongations gives an entry whose refresh has failed no more than the local TTL again.
func (f *fetch) endProlongations() {
	for _, r := range f.prolonged {
		if !r.done || r.failed() {
			left := min(f.localCfg.TTL, time.Until(r.held.Expires))
			f.l1.Retime(r.key, *r.held, time.Now().Add(left))
		}
	}
}
