package pagecache

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sync"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/flight"
	"github.com/defter/defter/internal/tags"
)

var (
	errLookAgain = errors.New("pagecache: the flight is of no use to this visitor")
	errFailed    = errors.New("pagecache: the render failed")
)

// A load is the flight of one page: a render that other visitors may wait for, and whose result may be stored.
//
// A ResponseWriter, a hijacked connection and a panic all belong to the request's goroutine. So the visitor who
// begins a load runs the handler, and calls land as soon as the outcome is known.
type load struct {
	flight.Flight
	call  flight.Call
	cache *Cache
	shard *shard
	key   erased.Var[key]
	// It began during an invalidation that had yet to drop the stored page, which it therefore must not renew.
	inDoubt bool

	// Guarded by the shard's lock, and fixed once the call is finished.
	unread     tags.Cursor // the invalidations since it began
	page       *page       // nil for a failure
	outdatedAt uint64      // the log's position after the invalidation that hit the page, or 0
}

// streaming is the result of a load whose render goes on, but is no longer worth waiting for.
var streaming = &page{}

const shardCount = 16

// A shard has the loads of some resources. Their pages are stored under its lock.
type shard struct {
	mu      sync.Mutex
	flights flight.Registry // guarded by mu
}

var (
	keys = erased.KeysOf[key]()
	seed = maphash.MakeSeed()
)

func (c *Cache) shardOf(res resource) *shard {
	return &c.shards[maphash.Comparable(seed, res)%shardCount]
}

// join returns the load of k, whose slot the visitor saw holding found. A visitor who leads it must land it.
// It returns nil if the page has been rendered or invalidated since the visitor looked.
func (c *Cache) join(k key, found *page) (l *load, leads bool) {
	s, name := c.shardOf(k.resource), keys.Key(erased.To(&erased.Var[key]{V: k}))
	s.mu.Lock()
	defer s.mu.Unlock()
	if l, ok := s.flights.Get(keys, name).(*load); ok {
		return l, false
	}

	// In this order, no invalidation escapes all three.
	unread := c.invalidations.Cursor()
	inDoubt := c.invalidating.Load() > 0
	if !c.holds(k, found) {
		return nil, false
	}
	l = &load{cache: c, shard: s, key: erased.Var[key]{V: k}, inDoubt: inDoubt, unread: unread}
	l.Key = erased.Key{Ptr: erased.To(&l.key), Hash: name.Hash}
	l.call.Init(context.Background(), c.group, l, name.Hash, flight.Inline)
	s.flights.Add(&l.Flight, l, &l.call)
	l.call.Submit()
	return l, true
}

// wait returns the result for a visitor who joined when the log of invalidations ended at since.
func (l *load) wait(ctx context.Context, since uint64) (*page, error) {
	l.call.Wait(ctx)
	switch {
	case !l.call.Finished():
		return nil, ctx.Err()
	case l.outdatedAt != 0 && l.outdatedAt <= since:
		return nil, errLookAgain
	case l.page == nil:
		return nil, errFailed
	}
	return l.page, nil
}

// Run implements flight.Runner. The work is the leading visitor's.
func (*load) Run() {}

// Abort implements flight.Runner.
func (l *load) Abort(error) { l.complete(nil) }

// land ends the load with a page, a marker, or nil for a failure, which leaves the slot as it was.
func (l *load) land(p *page) {
	first := l.call.End(0, flight.Uncounted)
	if first {
		l.complete(p)
	}
}

func (l *load) complete(p *page) {
	l.shard.mu.Lock()
	defer l.shard.mu.Unlock()
	var outdatedAt uint64
	if p != nil {
		outdatedAt = l.invalidationOfLocked(p)
	}
	if p != nil && outdatedAt == 0 && l.Registered() {
		// A page that does not fit still goes to those who wait.
		_ = l.cache.pages.SetWith(l.key.V.owned(), record{page: p}, defter.Options{TTL: p.keepFor(), Tags: p.tags})
	}
	l.shard.flights.Remove(&l.Flight)
	l.unread = tags.Cursor{} // or a handler that never returns would hold on to the log
	l.answerLocked(p, outdatedAt)
}

// invalidationOfLocked returns the position after the first invalidation of one of p's tags, or 0.
func (l *load) invalidationOfLocked(p *page) uint64 {
	log := &l.cache.invalidations
	hashes := make([]uint64, len(p.tags))
	for i, tag := range p.tags {
		hashes[i] = log.Hash(tag)
	}
	reachedEnd := log.Read(&l.unread, func(hash uint64) bool { return slices.Contains(hashes, hash) })
	if reachedEnd {
		return 0
	}
	return l.unread.Position() + 1
}

// dismiss frees the visitors who wait, and those who come until the render ends. Its page may still be stored.
func (l *load) dismiss() {
	l.shard.mu.Lock()
	defer l.shard.mu.Unlock()
	l.answerLocked(streaming, 0)
}

func (l *load) answerLocked(p *page, outdatedAt uint64) {
	if !l.call.Finished() {
		l.page, l.outdatedAt = p, outdatedAt
		l.call.Finish()
	}
}

// awaited reports whether visitors may be waiting. They stop at RenderTimeout, or when dismissed.
func (l *load) awaited() bool { return !l.call.Finished() }

// shield returns a context that ignores the visitor's leaving for as long as others may be waiting.
// A deadline is the server's own policy, and stays.
func (l *load) shield(visitor context.Context) (ctx context.Context, release func()) {
	var cancel context.CancelFunc
	if deadline, ok := visitor.Deadline(); ok {
		ctx, cancel = context.WithDeadline(context.WithoutCancel(visitor), deadline)
	} else {
		ctx, cancel = context.WithCancel(context.WithoutCancel(visitor))
	}
	loan := flight.Lend(visitor)
	stop := context.AfterFunc(loan, func() {
		l.call.Wait(context.Background())
		if errors.Is(loan.Err(), context.Canceled) {
			cancel()
		}
	})
	return ctx, func() { stop(); cancel(); loan.End() }
}

// supersede keeps the loads of a resource from being stored or joined.
func (c *Cache) supersede(res resource) {
	s := c.shardOf(res)
	s.mu.Lock()
	defer s.mu.Unlock()
	for slot := int8(0); slot < maxVariants && s.flights.Len() > 0; slot++ {
		s.flights.Supersede(keys, keys.Key(erased.To(&erased.Var[key]{V: key{res, slot}})))
	}
}

// holds reports whether p, which may be nil, is what the slot holds now.
func (c *Cache) holds(k key, p *page) bool {
	e, _ := c.pages.Peek(k)
	return e.Value.page == p
}
