package pagecache

import (
	"context"
	"errors"

	"github.com/defter/defter"
)

var (
	errLookAgain = errors.New("pagecache: the flight ended without a render")
	errFailed    = errors.New("pagecache: the render failed")
)

// A flight is one visitor's part in a shared render.
//
// The engine runs loaders on goroutines of its own and abandons them at a timeout, while a
// ResponseWriter, a hijacked connection and a panic all belong to the request's goroutine. So the
// loader never calls the handler. It elects its visitor to do that, and waits for the result:
//
//  1. Every visitor asks Cache.flights for the key, which picks one loader. That cache keeps nothing,
//     so it also coalesces the renders of a page that Cache.pages still holds, stale.
//  2. That loader refreshes the key in Cache.pages, which will turn the result away if the page is
//     invalidated from now on.
//  3. The visitor is elected, runs the handler, and calls land as soon as the outcome is known.
//  4. The page is stored, and then all the visitors are done.
//
// The elected visitor may dismiss the others between steps 3 and 4. Cache.flights then answers for the
// key with streaming until the render ends, and Cache.pages goes on waiting for the page.
type flight struct {
	elected chan struct{}
	landed  chan *page    // nil for a failure
	settled chan struct{} // closed once Cache.pages has dealt with what landed
	leave   context.CancelFunc
	dismiss context.CancelFunc
	reopen  func() // undoes dismiss

	done chan struct{} // closed once page and err are set
	page *page
	err  error
}

// streaming is the result of a flight whose render goes on, but is no longer worth waiting for.
var streaming = &page{}

// join enters the flight for k, whose slot the visitor saw holding found.
func (c *Cache) join(k key, found *page) *flight {
	ctx, leave := context.WithCancel(context.Background())
	patience, dismiss := context.WithCancel(context.Background())
	f := &flight{
		elected: make(chan struct{}), landed: make(chan *page, 1), settled: make(chan struct{}), done: make(chan struct{}),
		leave: leave, dismiss: dismiss, reopen: func() { c.flights.Delete(k) },
	}

	await := func(ctx context.Context, k key) (record, defter.Options, error) {
		if !c.holds(k, found) { // rendered or invalidated since the visitor looked
			return record{}, defter.Options{}, errLookAgain
		}
		p, err := f.elect(ctx)
		if err != nil {
			return record{}, defter.Options{}, err
		}
		return record{page: p}, defter.Options{TTL: p.keepFor(), Tags: p.tags}, nil
	}
	refresh := func(_ context.Context, k key) (*page, defter.Options, error) {
		var e defter.Entry[key, record]
		var err error
		go func() {
			defer close(f.settled)
			// This load has its own timeout. The outer one's context would only keep the page alive.
			e, err = c.pages.RefreshWith(context.Background(), k.owned(), await)
		}()
		select {
		case <-f.settled:
		case <-patience.Done():
			return streaming, defter.Options{TTL: c.cfg.RenderTimeout}, nil
		}
		if err != nil {
			return nil, defter.Options{}, err
		}
		// The tags keep the page from a visitor who joined after they were invalidated.
		return e.Value.page, defter.Options{TTL: -1, Tags: e.Value.page.tags}, nil
	}
	go func() {
		defer close(f.done)
		e, err := c.flights.GetOrLoadWith(ctx, k, refresh)
		f.page, f.err = e.Value, err
	}()
	return f
}

// elect has the visitor render, and returns the result.
func (f *flight) elect(ctx context.Context) (*page, error) {
	select {
	case f.elected <- struct{}{}:
	case <-f.done: // the visitor has left, so one of the others must lead
		return nil, errLookAgain
	}
	select {
	case p := <-f.landed:
		if p == nil {
			return nil, errFailed
		}
		return p, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// land ends the flight with a page, a marker, or nil for a failure, which leaves the slot as it was.
func (f *flight) land(p *page) {
	f.landed <- p
	<-f.settled
	<-f.done
	if f.page == streaming {
		f.reopen()
	}
}

// ended reports whether the visitors have stopped waiting, as they do at RenderTimeout or when dismissed.
func (f *flight) ended() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// shield returns a context that ignores the visitor's leaving for as long as others may be waiting.
// A deadline is the server's own policy, and stays.
func (f *flight) shield(visitor context.Context) (ctx context.Context, release func()) {
	var cancel context.CancelFunc
	if deadline, ok := visitor.Deadline(); ok {
		ctx, cancel = context.WithDeadline(context.WithoutCancel(visitor), deadline)
	} else {
		ctx, cancel = context.WithCancel(context.WithoutCancel(visitor))
	}
	stop := context.AfterFunc(visitor, func() {
		if <-f.done; errors.Is(visitor.Err(), context.Canceled) {
			cancel()
		}
	})
	return ctx, func() { stop(); cancel() }
}

// holds reports whether p, which may be nil, is what the slot holds now.
func (c *Cache) holds(k key, p *page) bool {
	e, _ := c.pages.Peek(k)
	return e.Value.page == p
}
