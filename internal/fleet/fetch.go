package fleet

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/defter/defter"
)

const (
	// An instance that waits for another's load asks again after a pause that doubles between these.
	firstPause, longestPause = 2 * time.Millisecond, 50 * time.Millisecond
	// maxTurns is how many other loads of a key may come to nothing, or records prove useless, before
	// an instance loads for itself. Without it, a storm of deletes could starve a waiter.
	maxTurns = 4
)

// A request is one key's way through a fetch.
type request[V any] struct {
	key              string
	defter.Loaded[V]      // the loader's answer, and in the end the one for L1
	absent           bool // Err means "not found"
	done             bool

	asked     time.Time // when the last read that the server answered was sent
	head      string    // of the record last read, or empty if there was none
	firstHead string    // of the first
	previous  *entry[V] // a record that is valid but due for a reload
	tokens    []string  // of its tags, when it was stored
	holder    string    // the lease that it last waited for
	turns     int
}

func keysOf[V any](requests []*request[V]) []string {
	keys := make([]string, len(requests))
	for i, r := range requests {
		keys[i] = r.key
	}
	return keys
}

// failed reports whether the request has an error other than "not found".
func (r *request[V]) failed() bool { return r.Err != nil && !r.absent }

// isNotFound judges a loader's error as the local cache will.
func (t *Tier[V]) isNotFound(err error) bool {
	if _, panicked := errors.AsType[*defter.PanicError](err); panicked || err == nil {
		return false
	}
	return errors.Is(err, defter.ErrNotFound) || t.localCfg.NotFound != nil && t.localCfg.NotFound(err)
}

// A source is any kind of loader. It puts its answers in the requests.
type source[V any] func(ctx context.Context, requests []*request[V])

// A fetch is the loader that the local cache runs. So the cache's flights, limits and timeouts cover
// the work on the server too, and an announcement supersedes it like any load.
type fetch[V any] struct {
	*Tier[V]
	source source[V]
	plain  bool // the loader gives no Options, so a reload keeps the entry's tags, pin and NotAfter
	primed bool // a direct read has examined the records, so the next read need not
}

// run answers the requests, and reorders the slice. It never waits while it holds a lease, so
// overlapping batches on different instances cannot deadlock.
func (f *fetch[V]) run(ctx context.Context, open []*request[V]) {
	isDone := func(r *request[V]) bool { return r.done }
	for pause := firstPause; f.readable(); pause = min(2*pause, longestPause) {
		if err := f.read(f.impatient(ctx), open); err != nil {
			break
		}
		open = slices.DeleteFunc(open, isDone)
		if len(open) == 0 {
			return
		}
		if err := f.contend(ctx, open); err != nil {
			break
		}
		open = slices.DeleteFunc(open, isDone)
		if len(open) == 0 {
			return
		}
		Sleep(ctx, pause)
	}
	if err := ctx.Err(); err != nil {
		for _, r := range open {
			r.Err = err
		}
		return
	}
	f.load(ctx, open, nil)
}

// impatient gives each call half of LoadTimeout. Half of what is left would cut short the last reads of those
// who wait for another instance, or whose deadline is near, and send them all to the source.
func (f *fetch[V]) impatient(ctx context.Context) context.Context {
	return context.WithValue(ctx, patienceKey{}, f.localCfg.LoadTimeout/2)
}

// contend bids for the requests' leases, and loads the keys that it wins or has waited too long for.
func (f *fetch[V]) contend(ctx context.Context, open []*request[V]) error {
	bids := make([]Bid, len(open))
	for i, r := range open {
		bids[i] = Bid{Key: r.key, Head: r.head, Tagged: !f.plain || r.previous != nil && len(r.previous.tags) > 0}
	}
	leases, err := f.store.Claim(f.impatient(ctx), bids)
	if err != nil {
		return err
	}

	var won, starved []*request[V]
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
func (f *fetch[V]) load(ctx context.Context, requests []*request[V], leases []Lease) {
	drafts := make([]*Draft, len(leases))
	if len(leases) > 0 {
		stop := f.hold(ctx, leases)
		defer f.releaseUnused(ctx, leases, drafts) // also if the loader panics
		defer stop()
	}
	f.stats.loads.Add(uint64(len(requests)))
	f.source(ctx, requests)

	var shared []*Draft
	for i, r := range requests {
		r.absent = f.isNotFound(r.Err)
		if err := f.Config.checkNames("a tag", r.Options.Tags...); err != nil {
			r.Err, r.absent = err, false
		}
		r.done = true
		if r.failed() {
			continue
		}
		e := f.newEntry(r.Value, r.Err, f.optionsOf(r))
		f.answer(r, &e)
		if i >= len(leases) {
			continue
		}
		d, err := f.newDraft(&e)
		if err != nil {
			f.stats.note(&f.stats.unshared, err)
			continue
		}
		// A loader that finds no row seldom knows the tags that the row would have had.
		d.Lease, d.AnyTag = leases[i], e.absence != nil && !f.plain && len(e.tags) == 0
		drafts[i], shared = d, append(shared, d)
	}
	brief, cancel := f.halfOfRest(ctx)
	defer cancel()
	_ = f.commit(brief, shared...) // L1 may keep what the server did not get: announcements still reach it

	for i, d := range drafts {
		if d != nil && d.Refused != nil {
			f.stats.note(&f.stats.unshared, d.Refused)
		}
		if d != nil && d.Outdated {
			requests[i].Options = notKept(d.Tags)
		}
	}
}

// releaseUnused gives up the leases under which nothing was stored. A stall cannot hold it for long.
func (f *fetch[V]) releaseUnused(ctx context.Context, leases []Lease, drafts []*Draft) {
	var unused []Lease
	for i, d := range drafts {
		if d == nil || !d.Stored {
			unused = append(unused, leases[i])
		}
	}
	if len(unused) == 0 {
		return
	}
	brief, released := f.halfOfRest(ctx)
	go func() {
		f.release(ctx, unused)
		released()
	}()
	<-brief.Done()
}

func (f *fetch[V]) optionsOf(r *request[V]) defter.Options {
	switch {
	case !f.plain:
		return r.Options
	case r.previous != nil:
		return defter.Options{Tags: r.previous.tags, Pinned: r.previous.pinned, NotAfter: r.previous.notAfter}
	case r.asked.IsZero():
		return defter.Options{Tags: []string{unknownTags}}
	}
	return defter.Options{}
}

func (t *Tier[V]) answer(r *request[V], e *entry[V]) {
	r.Value, r.Options, r.done = e.value, t.localOptions(e), true
	r.Err, r.absent = e.absence, e.absence != nil
}
