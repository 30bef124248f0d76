package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/flight"
)

// errIndirect passes a load on from a direct read. It never reaches a caller.
var errIndirect = errors.New("no direct answer")

// A single is a caller's wish for one key. Its methods are the loaders that the local cache may run for it.
type single struct {
	fetch   fetch
	blank   request
	aged    agedKeys
	primed  *request              // what a direct read leaves for load
	pending atomic.Pointer[error] // of a refresh that the fleet has yet to hear of
}

func (m *Member) newSingle(caller context.Context, key erased.Ptr, plain bool, source source) (*single, error) {
	s := &single{fetch: m.newFetch(caller, plain, source), blank: request{key: key}}
	s.fetch.aged = &s.aged
	return s, m.name(&s.blank)
}

// name gives the request its key's name, or says why it cannot go ahead.
func (m *Member) name(r *request) error {
	if m.closed.Load() {
		return defter.ErrClosed
	}
	r.name = m.Keys.Name(r.key)
	return m.Config.checkNames("a key", r.name)
}

func (s *single) direct(ctx context.Context) *request {
	r := new(s.blank)
	conclusive := s.fetch.readDirect(ctx, r)
	if r.done {
		return r
	}
	if conclusive {
		s.primed = new(*r)
	}
	r.err = errIndirect
	return r
}

func (s *single) load(ctx context.Context) *request {
	f, r := s.fetch, s.primed
	f.primed = r != nil && time.Since(r.asked) <= f.DirectTimeout // unless the load had to queue
	if !f.primed {
		r = new(s.blank)
	}
	f.run(ctx, []*request{r})
	return r
}

func (s *single) refresh(ctx context.Context) *request {
	f, r := s.fetch, new(s.blank)
	f.begin(r)
	f.load(ctx, []*request{r}, f.seize(ctx, r, f.recall(ctx, r)))
	if !r.failed() {
		s.pending.Store(new(f.publish(ctx, r)))
	}
	return r
}

// withPending adds to the local cache's error that of telling the fleet.
func (s *single) withPending(err error) error {
	pending := s.pending.Load()
	if pending == nil || *pending == nil {
		return err
	}
	if err == nil {
		return *pending
	}
	return fmt.Errorf("%w; %w", err, *pending)
}

// loadMany answers the requests, and returns a failure among them for the local cache's Stats.
func (f fetch) loadMany(ctx context.Context, requests []*request) (failure error) {
	var open []*request
	for _, r := range requests {
		r.err = f.name(r)
		if r.err == nil {
			open = append(open, r)
		}
	}
	if len(open) > 0 {
		f.run(ctx, open)
	}
	for _, r := range requests {
		if r.failed() {
			failure = r.err
		}
	}
	return failure
}

// leaveOut answers for the keys that a bulk loader left out, given its error.
func (m *Member) leaveOut(unanswered []*request, err error) {
	if len(unanswered) > 1 && m.isNotFound(err) {
		err = flight.Inconclusive(err)
	}
	for _, r := range unanswered {
		r.err = cmp.Or(err, defter.ErrNotFound)
	}
}

func (m *Member) errNilLoader() error { return m.Config.Errorf("the loader is nil") }

func (m *Member) admit(hasLoader bool) error {
	if !hasLoader {
		return m.errNilLoader()
	}
	if m.closed.Load() {
		return defter.ErrClosed
	}
	return nil
}
