package redistier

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
	defter.Loaded[V] // the loader's answer, and in the end the one for L1
	done             bool

	asked     time.Time // when the last read that Redis answered was sent
	head      string    // of the record last read, or empty if there was none
	firstHead string    // of the first
	previous  *entry[V] // a record that is valid but due for a reload
	tokens    []string  // of its tags, when it was stored
	holder    string    // the lease that it last waited for
	turns     int
}

func (r *request[V]) failed() bool { return r.Err != nil && !errors.Is(r.Err, defter.ErrNotFound) }

// A source is any kind of loader. It puts its answers in the requests.
type source[V any] func(ctx context.Context, requests []*request[V])

// A fetch is the loader that the local cache runs. So the cache's flights, limits and timeouts cover
// the work in Redis too, and an announcement supersedes it like any load.
type fetch[V any] struct {
	*Tier[V]
	source source[V]
	plain  bool // the loader gives no Options, so a reload keeps the entry's tags and pin
	primed bool // a direct read has examined the records, so the next read need not
}

// run answers the requests, and reorders the slice. It never waits while it holds a lease, so
// overlapping batches on different instances cannot deadlock.
func (f *fetch[V]) run(ctx context.Context, open []*request[V]) {
	isDone := func(r *request[V]) bool { return r.done }
	for pause := firstPause; f.readable() && f.read(f.impatient(ctx), open) == nil; pause = min(2*pause, longestPause) {
		if open = slices.DeleteFunc(open, isDone); len(open) == 0 {
			return
		}
		if f.contend(ctx, open) != nil {
			break
		}
		if open = slices.DeleteFunc(open, isDone); len(open) == 0 {
			return
		}
		sleep(ctx, pause)
	}
	if err := ctx.Err(); err != nil {
		for _, r := range open {
			r.Err = err
		}
		return
	}
	f.load(ctx, open, nil)
}

// impatient gives each call half of LoadTimeout. Half of what is left would cut short the last reads
// of those who wait for another instance, and send them all to the source.
func (f *fetch[V]) impatient(ctx context.Context) context.Context {
	return context.WithValue(ctx, patienceKey{}, f.localCfg.LoadTimeout/2)
}

// contend bids for the requests' leases, and loads the keys that it wins or has waited too long for.
func (f *fetch[V]) contend(ctx context.Context, open []*request[V]) error {
	owner := nonce()
	bids := make([]bid, len(open))
	for i, r := range open {
		bids[i] = bid{key: r.key, head: r.head, tagged: !f.plain || r.previous != nil && len(r.previous.tags) > 0}
	}
	leases, err := f.claim(f.impatient(ctx), owner, bids...)
	if err != nil {
		return err
	}

	var won, starved []*request[V]
	var held []lease
	for i, r := range open {
		switch l := leases[i]; {
		case l.ownedBy(owner):
			won, held = append(won, r), append(held, l)
		case l.value != "" && l.value == r.holder:
		case r.turns == maxTurns:
			starved = append(starved, r)
		default:
			if r.turns++; l.value == "" {
				break
			}
			if r.holder == "" {
				f.stats.leaseWaits.Add(1)
			}
			r.holder = l.value
		}
	}
	if mine := slices.Concat(won, starved); len(mine) > 0 {
		f.load(ctx, mine, held)
	}
	return nil
}

// load asks the source, and shares the answers of the first requests, one for each lease.
func (f *fetch[V]) load(ctx context.Context, requests []*request[V], leases []lease) {
	drafts := make([]*draft, len(leases))
	if len(leases) > 0 {
		stop := f.hold(ctx, leases)
		defer func() { // also if the loader panics
			stop()
			var unused []lease
			for i, d := range drafts {
				if d == nil || !d.stored {
					unused = append(unused, leases[i])
				}
			}
			if len(unused) > 0 {
				brief, released := halfOfRest(ctx)
				go func() { f.release(ctx, unused); released() }()
				<-brief.Done()
			}
		}()
	}
	f.stats.loads.Add(uint64(len(requests)))
	f.source(ctx, requests)

	var shared []*draft
	for i, r := range requests {
		if err := checkNames("a tag", r.Options.Tags...); err != nil {
			r.Err = err
		}
		if r.done = true; r.failed() {
			continue
		}
		e := f.newEntry(r.Value, r.Err != nil, f.optionsOf(r))
		if f.answer(r, &e); i >= len(leases) {
			continue
		}
		d, err := f.newDraft(&e)
		if err != nil {
			f.stats.note(&f.stats.unshared, err)
			continue
		}
		// A loader that finds no row seldom knows the tags that the row would have had.
		d.lease, d.anyTag = leases[i], e.absent && !f.plain && len(e.tags) == 0
		drafts[i], shared = d, append(shared, d)
	}
	brief, cancel := halfOfRest(ctx)
	defer cancel()
	_ = f.commit(brief, shared...) // L1 may keep what Redis did not get: announcements still reach it

	for i, d := range drafts {
		if d != nil && d.outdated {
			// It goes to those who wait, and is too old for L1 to keep even as stale.
			requests[i].Options.ExpiresAt = time.Now().Add(-f.staleWindow() - time.Second)
		}
	}
}

func (f *fetch[V]) optionsOf(r *request[V]) defter.Options {
	switch {
	case !f.plain:
		return r.Options
	case r.previous != nil:
		return defter.Options{Tags: r.previous.tags, Pinned: r.previous.pinned}
	case r.asked.IsZero():
		return defter.Options{Tags: []string{unknownTags}}
	}
	return defter.Options{}
}

func (t *Tier[V]) answer(r *request[V], e *entry[V]) {
	r.Value, r.Options, r.done = e.value, t.localOptions(e), true
	if e.absent && r.Err == nil {
		r.Err = defter.ErrNotFound
	}
}
