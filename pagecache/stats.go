package pagecache

import (
	"container/list"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/observe"
)

// Stats returns the counts since New, in the terms of any other cache. With Config and Observe, it lets
// the dashboard and the metrics modules take a Cache as they take a [*defter.Cache].
//
// Every request counts in one of Hits, StaleHits, Misses and [Cache.Bypassed]. Coalesced are the misses
// that another visitor's render answered. Loads are the renders: the runs of the handler for a miss or a
// refresh, each timed until its response begins to leave. A render fails by a panic or a status of 408,
// 429, or 500 or more. Entries are the pages, and the small notes kept on URLs that vary or cannot be shared.
func (c *Cache) Stats() defter.Stats {
	held := c.pages.Stats()
	s := c.stats.renders()
	s.Hits, s.StaleHits = c.stats.hits.Load(), c.stats.staleHits.Load()
	s.Misses, s.Coalesced = c.stats.misses.Load(), c.stats.coalesced.Load()
	s.Evictions, s.Expirations, s.Rejections = held.Evictions, held.Expirations, held.Rejections
	s.Entries, s.Bytes = held.Entries, held.Bytes
	return s
}

// Bypassed returns the number of requests that went to the handler without a look in the cache, for
// their method, credentials, body or preconditions.
func (c *Cache) Bypassed() uint64 { return c.stats.bypassed.Load() }

// Config returns the cap and the timeout, as the dashboard and the metrics modules read them.
func (c *Cache) Config() defter.Config[string, []byte] {
	return defter.Config[string, []byte]{MaxBytes: c.cfg.MaxBytes, LoadTimeout: c.cfg.RenderTimeout}
}

// Observe tells o of misses and renders, until stop is called. A key is a page's host, path and query,
// such as "example.com/products?page=2".
func (c *Cache) Observe(o defter.Observer[string]) (stop func()) {
	return observe.Add(&c.stats.observers, o.Miss, o.Load)
}

var errPanicked error = &defter.PanicError{Value: errors.New("pagecache: the handler panicked")}

type stats struct {
	hits, staleHits, misses, coalesced, bypassed atomic.Uint64
	observers                                    observe.List

	mu      sync.Mutex
	ended   defter.Stats // guarded by mu; only Loads, LoadErrors and LoadTime
	running list.List    // guarded by mu; the renders under way, as the times when they began, oldest first
}

func (s *stats) renders() defter.Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	renders := s.ended
	renders.Loading = s.running.Len()
	if oldest := s.running.Front(); oldest != nil {
		renders.OldestLoad = time.Since(oldest.Value.(time.Time))
	}
	return renders
}

func (s *stats) countMiss(res resource) {
	s.misses.Add(1)
	if s.observers.WantsMisses() {
		name := strings.Clone(res.String()) // on the heap, since observers may keep it
		s.observers.Miss(erased.To(&erased.Var[string]{V: name}))
	}
}

// beginRender returns what endRender needs.
func (s *stats) beginRender(now time.Time) *list.Element {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running.PushBack(now)
}

func (s *stats) endRender(running *list.Element, res resource, err error) {
	s.mu.Lock()
	took := time.Since(s.running.Remove(running).(time.Time))
	s.ended.Loads++
	s.ended.LoadTime += took
	if err != nil {
		s.ended.LoadErrors++
	}
	s.mu.Unlock()

	if s.observers.WantsLoads() {
		s.observers.Load([]string{res.String()}, took, err)
	}
}
