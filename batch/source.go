package batch

import (
	"cmp"
	"context"
	"hash/maphash"
	"sync"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/flight"
)

// A loader is a defter.BulkLoader without its types. It also counts the keys that it left out.
type loader func(ctx context.Context, keys []any) (values any, missing int, err error)

// A source is a Batcher without its types.
type source struct {
	load  loader
	cfg   Config
	slots *slots // MaxCalls of them
	queue *queue // for the callers that no batch waits for
	seed  maphash.Seed

	mu    sync.Mutex
	calls map[uint64]int // guarded by mu; counts those under way by their digests
}

func newSource(load loader, cfg Config) *source {
	s := &source{load: load, cfg: cfg, slots: newSlots(cfg.MaxCalls), seed: maphash.MakeSeed(), calls: map[uint64]int{}}
	s.queue = &queue{source: s, slots: []*slots{s.slots}}
	return s
}

// A caller is one call of LoadMany.
type caller struct {
	ctx  context.Context
	node *flight.Node    // whose loader it is, or nil
	loan context.Context // of ctx, for Config.Context
}

// fetch calls take for each key, with the values that its batch loaded. That reports whether the key is
// among them. The error is that of the first batch to leave a key unanswered.
func (s *source) fetch(ctx context.Context, keys []any, take func(values, key any) bool) error {
	c := &caller{ctx: ctx, node: flight.NodeOf(ctx)}
	if s.cfg.Context != nil {
		loan := flight.Lend(ctx)
		defer loan.End()
		c.loan = loan
	}
	var failure error
	for _, sh := range s.queueFor(c).add(c, keys) {
		failure = cmp.Or(failure, sh.collect(c, take))
	}
	return failure
}

// queueFor returns the queue of the batch whose loader is the caller, or else the source's own.
func (s *source) queueFor(c *caller) *queue {
	if c.node != nil {
		if outer, ok := c.node.Batch.(*batch); ok && !outer.answered() {
			return outer.queueOf(s)
		}
	}
	return s.queue
}

// A share is the keys that one caller has in one batch.
type share struct {
	batch *batch
	keys  []any
}

// collect waits for the batch, and takes the share's values. It returns the batch's error if that left a
// key unanswered.
func (sh share) collect(c *caller, take func(values, key any) bool) error {
	b := sh.batch
	heldUp, err := sh.wait(c)
	if err != nil {
		sh.leave()
		return err
	}
	if heldUp != nil {
		return sh.collectApart(c, heldUp, take)
	}
	for _, key := range sh.keys {
		found := take(b.values, key)
		if !found {
			err = b.err
		}
	}
	if err != nil && b.missing > 1 {
		c.node.NoteBulkError(err)
	}
	return err
}

// wait returns when the batch is answered, or with another batch that needs the share's keys first.
func (sh share) wait(c *caller) (heldUp *batch, err error) {
	b := sh.batch
	moved := make(chan *batch, 1)
	wait, ok := c.node.Await(&b.node, func(waiting any) bool {
		helps := sh.helpsToMove(waiting.(*batch))
		if helps {
			moved <- waiting.(*batch)
		}
		return helps
	})
	if !ok {
		return nil, defter.ErrLoadCycle
	}
	defer wait.End()
	select {
	case heldUp = <-moved:
	case <-b.done:
	case <-c.ctx.Done():
		if !b.answered() {
			err = c.ctx.Err()
		}
	}
	return heldUp, err
}

// helpsToMove reports whether a cycle may be the doing of the share's company, or of its place in line,
// and not of its own keys.
func (sh share) helpsToMove(heldUp *batch) bool {
	outer, size := sh.batch.queue.outer, int(sh.batch.size.Load())
	if size == 0 {
		return outer == nil // any other batch stops waiting for a slot instead
	}
	return size > len(sh.keys) && outer != heldUp
}

// collectApart asks for the share's keys again, as if the loader that they hold up had asked.
func (sh share) collectApart(c *caller, heldUp *batch, take func(values, key any) bool) error {
	if sh.batch.size.Load() == 0 {
		sh.leave()
	} else {
		defer sh.leave() // to leave now could cancel the very loader that waits
	}
	var failure error
	for _, apart := range heldUp.queueOf(sh.batch.queue.source).add(c, sh.keys) {
		failure = cmp.Or(failure, apart.collect(c, take))
	}
	return failure
}

// leave withdraws the share's keys. The last caller to leave cancels the batch.
func (sh share) leave() {
	b, q := sh.batch, sh.batch.queue
	q.mu.Lock()
	for _, key := range sh.keys {
		b.wanted[key]--
	}
	b.callers--
	last := b.callers == 0
	if last {
		q.closeLocked(b)
	}
	q.mu.Unlock()
	if last {
		b.cancel()
	}
}
