package pagecache

import (
	"errors"
	"net/http"
	"time"
)

// maxFlights bounds how often one visitor waits. A second flight is usual where the first one's
// page turns out to be another variant.
const maxFlights = 4

// A visit is a GET or HEAD that the cache may be able to answer.
type visit struct {
	cache *Cache
	next  *backend
	w     http.ResponseWriter
	r     *http.Request
	asked directives

	outlet outlet // zero until the visit may lead to a stored page

	key     key
	found   *page  // what the slot held: this visitor's page, another variant, a marker or nil
	stored  *page  // found, if it is this visitor's page
	fwd     string // why the handler is needed
	partial bool   // the handler is to see its Range; key and found are then those of rangeSlot
	waited  bool   // for a flight that was of no use
	missed  bool   // it has been counted as a miss, whatever it finds later
}

func (v *visit) serve() {
	for range maxFlights {
		v.lookUp()
		if v.serveStored() {
			return
		}
		if !v.missed {
			v.missed = true
			v.cache.stats.countMiss(v.key.resource)
		}
		if v.stored != nil && v.stored.paused(time.Now()) && v.serveOnFailure(hit) {
			return
		}
		if v.asked.onlyIfCached {
			v.giveUp()
			return
		}
		if !v.mayStore() {
			break
		}
		if v.fetch() {
			return
		}
	}
	v.render(nil)
}

// mayStore reports whether the request may lead to a stored page. The others use one if there is one, and
// otherwise reach the handler as they are.
func (v *visit) mayStore() bool {
	return v.r.Method == http.MethodGet && !v.asked.noStore && !v.asked.onlyIfCached &&
		(!hasAny(v.r.Header, "Range") || asksForBytes(v.r.Header))
}

func (v *visit) lookUp() {
	v.key.slot, v.stored, v.partial, v.fwd = 0, nil, false, fwdURIMiss
	// A page is stored after its index, so reading in this order never sees the page alone.
	rec, _ := v.cache.pages.Get(v.key)
	if x, varies := v.cache.pages.Get(key{v.key.resource, indexSlot}); varies {
		v.fwd = fwdVaryMiss
		if slot, ok := x.index.slot(v.r.Header, v.mayStore()); !ok {
			rec = record{}
		} else if slot != 0 {
			v.key.slot = slot
			rec, _ = v.cache.pages.Get(v.key)
		}
	}
	v.found = rec.page
	if p := v.found; p != nil && !p.isMarker() && p.matches(v.r.Header) {
		v.stored = p
	} else if asksForBytes(v.r.Header) {
		v.lookUpRange()
	}
}

// serveStored answers from the stored page, if that will do.
func (v *visit) serveStored() bool {
	p, now := v.stored, time.Now()
	if p == nil {
		return false
	}
	stale := p.left(now) <= 0
	if !p.satisfies(v.asked, now) {
		if v.fwd = fwdRequest; stale {
			v.fwd = fwdStale
		}
		return false
	}
	v.countHit(stale)
	claimed := false
	if stale && p.whileRevalidate > 0 && !v.asked.noStore && !p.paused(now) && v.findOutlet() {
		claimed = p.claimed.CompareAndSwap(false, true)
	}
	if claimed {
		v.serveAndRefresh(now)
	} else {
		p.reuse(v.w, v.r, now, hit)
	}
	return true
}

func (v *visit) countHit(stale bool) {
	switch s := &v.cache.stats; {
	case v.missed:
		s.coalesced.Add(1)
	case stale:
		s.staleHits.Add(1)
	default:
		s.hits.Add(1)
	}
}

// expectsToShare reports whether a render is likely to serve other visitors too.
func (v *visit) expectsToShare() bool { return v.found == nil || v.found.reusable }

// fetch answers from a render, this visitor's or another's. It returns false to ask for a new look-up.
func (v *visit) fetch() (answered bool) {
	if !v.expectsToShare() {
		if !v.found.claimProbe() {
			v.render(nil)
			return true
		}
		defer v.found.claimed.Store(false)
	}
	if !v.findOutlet() {
		v.render(nil)
		return true
	}
	since := v.cache.invalidations.End()
	l, leads := v.cache.join(v.key, v.found)
	switch {
	case l == nil:
		return false
	case leads:
		v.render(l)
		return true
	}
	return v.follow(l.wait(v.r.Context(), since))
}

// follow answers from the result of another visitor's render, as far as that is allowed.
func (v *visit) follow(p *page, err error) (answered bool) {
	now := time.Now()
	switch {
	case errors.Is(err, errLookAgain):
		return false
	case p == streaming:
	case errors.Is(err, errFailed):
		if v.serveOnFailure(v.fwd + collapsed) {
			return true
		}
	case err != nil: // the visitor's context has ended
		if !v.serveOnFailure(v.fwd) {
			v.giveUp()
		}
		return true
	case p.wholeFits:
		return false
	case p.isMarker():
		v.stored = nil
	case !p.matches(v.r.Header):
		v.waited = true
		return false
	case p.satisfies(directives{}, now): // it is as new as any request directive could make it
		v.cache.stats.coalesced.Add(1)
		p.reuse(v.w, v.r, now, v.fwd+collapsed)
		return true
	default:
		v.stored = p
	}
	v.waited = true
	v.render(nil)
	return true
}

// giveUp answers a visitor who has no stored page, and will not wait for one. A response that the
// cache makes up has no Cache-Status (RFC 9211, 2), and must not get a page's lifetime from outer middleware.
func (v *visit) giveUp() {
	v.w.Header().Set("Cache-Control", "no-store")
	http.Error(v.w, http.StatusText(http.StatusGatewayTimeout), http.StatusGatewayTimeout)
}
