package fleet

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/access"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/flight"
)

const (
	// An instance that waits for another's load asks again after a pause that doubles between these.
	firstPause, longestPause = 2 * time.Millisecond, 50 * time.Millisecond
	// maxTurns is how many other loads of a key may come to nothing, or records prove useless, before
	// an instance loads for itself. Without it, a storm of deletes could starve a waiter.
	maxTurns = 4
)

// A request is one key's way through a fetch.
type request struct {
	key  erased.Ptr
	name string

	// The loader's answer, and in the end the one for L1.
	value  erased.Ptr
	opts   defter.Options
	err    error
	absent bool // err means "not found"
	done   bool
	stored bool // on the server

	held       *access.Held // L1's entry before the first read, or nil
	refreshing bool         // and it was live
	prolonged  bool
	asked      time.Time // when the last read that the server answered was sent
	head       string    // of the record last read, or empty if there was none
	firstHead  string    // of the first
	previous   *entry    // a record that is valid but due for a reload
	tokens     []string  // of its tags, when it was stored
	holder     string    // the lease that it last waited for
	turns      int
}

func namesOf(requests []*request) []string {
	names := make([]string, len(requests))
	for i, r := range requests {
		names[i] = r.name
	}
	return names
}

// failed reports whether the request has an error other than "not found".
func (r *request) failed() bool { return r.err != nil && !r.absent }

// isNotFound judges a loader's error as the local cache will.
func (m *Member) isNotFound(err error) bool {
	if _, panicked := errors.AsType[*defter.PanicError](err); panicked || err == nil {
		return false
	}
	return errors.Is(err, defter.ErrNotFound) || m.localCfg.NotFound != nil && m.localCfg.NotFound(err)
}

// A source is any kind of loader. It puts its answers in the requests.
type source func(ctx context.Context, requests []*request)

// A fetch is the loader that the local cache runs. So the cache's flights, limits and timeouts cover
// the work on the server too, and an announcement supersedes it like any load.
type fetch struct {
	*Member
	source   source
	aged     *agedKeys     // nil if the caller starts no refreshes
	deadline time.Time     // of the first caller, who may have none
	patience time.Duration // for each call to the server
	plain    bool          // the loader gives no Options, so a reload keeps the entry's
	primed   bool          // a direct read has examined the records, so the next read need not

	prolonged []*request
}

func (m *Member) newFetch(caller context.Context, plain bool, source source) fetch {
	deadline, _ := caller.Deadline()
	return fetch{Member: m, source: source, deadline: deadline, plain: plain}
}

// begin comes before the first call to the server.
func (f *fetch) begin(requests ...*request) {
	f.patience = min(f.localCfg.LoadTimeout/2, f.callerTime(3))
	for _, r := range requests {
		if held, ok := f.l1.Held(r.key); ok {
			r.held, r.refreshing = new(held), held.Live
		}
	}
}

// run answers the requests, and reorders the slice. It never waits while it holds a lease, so
// overlapping batches on different instances cannot deadlock.
func (f *fetch) run(ctx context.Context, open []*request) {
	f.begin(open...)
	defer f.endProlongations()
	for pause := firstPause; f.readable(); pause = min(2*pause, longestPause) {
		var err error
		open, err = f.attempt(ctx, open)
		if len(open) == 0 {
			return
		}
		if err != nil && !f.hurriedInVain() {
			break
		}
		if err != nil {
			f.patience = f.localCfg.LoadTimeout / 2
		}
		Sleep(ctx, pause)
	}
	if err := ctx.Err(); err != nil {
		for _, r := range open {
			r.err = err
		}
		return
	}
	f.load(ctx, open, nil)
}

// attempt reads, and then bids. It returns the requests that are still open.
func (f *fetch) attempt(ctx context.Context, open []*request) ([]*request, error) {
	isDone := func(r *request) bool { return r.done }
	if err := f.read(f.impatient(ctx), open); err != nil {
		return open, err
	}
	open = slices.DeleteFunc(open, isDone)
	if len(open) == 0 {
		return nil, nil
	}
	err := f.contend(ctx, open)
	return slices.DeleteFunc(open, isDone), err
}

// contend bids for the requests' leases, and loads the keys that it wins or has waited too long for.
func (f *fetch) contend(ctx context.Context, open []*request) error {
	bids := make([]Bid, len(open))
	for i, r := range open {
		bids[i] = Bid{Key: r.name, Head: r.head, Tagged: f.mayHaveTags(r)}
	}
	leases, err := f.store.Claim(f.impatient(ctx), bids)
	if err != nil {
		return err
	}

	var won, starved []*request
	var held []Lease
	for i, r := range open {
		switch l := leases[i]; {
		case l.Won:
			won, held = append(won, r), append(held, l)
		case l.Value != "" && l.Value == r.holder:
		case r.turns == maxTurns:
			starved = append(starved, r)
		default:
			r.turns++
			if l.Value == "" {
				break
			}
			if r.holder == "" {
				f.stats.leaseWaits.Add(1)
			}
			r.holder = l.Value
		}
	}
	if mine := slices.Concat(won, starved); len(mine) > 0 {
		f.load(ctx, mine, held)
	}
	return nil
}

// load asks the source, and shares the answers of the first requests, one for each lease.
func (f *fetch) load(ctx context.Context, requests []*request, leases []Lease) {
	drafts := make([]*Draft, len(leases))
	if len(leases) > 0 {
		stop := f.hold(ctx, leases)
		defer f.share(ctx, requests, leases, drafts, stop) // also if the loader panics
	}
	f.stats.loads.Add(uint64(len(requests)))
	f.source(ctx, requests)

	for i, r := range requests {
		f.judge(ctx, r)
		if r.failed() {
			continue
		}
		e := f.entryFor(r)
		f.answer(r, &e)
		if i < len(leases) {
			drafts[i] = f.draftFor(&e, leases[i])
		}
	}
}

// judge settles what the loader's answer means.
func (f *fetch) judge(ctx context.Context, r *request) {
	r.done, r.absent = true, f.isNotFound(r.err)
	if n := flight.NodeOf(ctx); r.absent && n != nil && n.IsBulkError(r.err) { // as from a Batcher
		r.err, r.absent = flight.Inconclusive(r.err), false
	}
	if err := f.Config.checkNames("a tag", r.opts.Tags...); err != nil {
		r.err, r.absent = err, false
	}
}

func (m *Member) answer(r *request, e *entry) {
	r.value, r.opts, r.done = e.value, m.localOptions(e), true
	r.err, r.absent = e.absence, e.absence != nil
}
