package pagecache

import "time"

// A marker is a page without a status. It records that the last response could not be shared, so
// that the next visitors do not wait for one another. One of them at a time still renders in a
// flight, as a probe, in case the page has become shareable.

const (
	markerLife = time.Minute
	// A flight costs more than a cheap handler does, so after eagerProbes in vain they thin out.
	eagerProbes   = 16
	probeInterval = time.Second
)

// newMarker returns the marker that replaces old, which may be nil.
func newMarker(old *page, urlTag string) *page {
	m := &page{tags: []string{urlTag}, freshness: freshness{born: time.Now()}}
	if old != nil && old.isMarker() {
		m.probes = min(old.probes+1, eagerProbes)
	}
	return m
}

func (p *page) isMarker() bool { return p.status == 0 }

// claimProbe reports whether the caller should probe p, a marker or a page that is never reused
// as it is. If so, the caller must clear p.claimed afterwards.
func (p *page) claimProbe() bool {
	due := p.probes < eagerProbes || time.Since(p.born) >= probeInterval
	return due && p.claimed.CompareAndSwap(false, true)
}
