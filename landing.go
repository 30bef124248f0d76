package defter

import (
	"errors"
	"time"
)

// An outcome is a job's answers, ready to be applied with no more user code.
type outcome[K comparable, V any] struct {
	landings []landing[K, V] // one for each flight
	err      error
	failed   bool // err counts as a load error
}

type landing[K comparable, V any] struct {
	change[K, V]
	result  result[V]
	tags    *tagLink[K] // what the answer carries, even if it cannot be stored
	anyTags bool        // it might have carried any
}

// prepare may run user code. It only reads the job, since the timeout may land it meanwhile.
func (c *Cache[K, V]) prepare(j *job[K, V], answers []answer[V], err error) *outcome[K, V] {
	out := &outcome[K, V]{make([]landing[K, V], len(answers)), err, err != nil && !errors.Is(err, ErrNotFound)}
	for i, a := range answers {
		c.plan(&out.landings[i], j.flights[i], a.value, a.opts, a.err)
	}
	return out
}

// plan is prepare for one flight.
func (c *Cache[K, V]) plan(l *landing[K, V], f *flight[K, V], value V, given *Options, err error) {
	l.change = change[K, V]{key: f.key, hash: f.hash, by: byLoad, claim: &f.claim}
	opts := given
	if opts == nil {
		opts = &Options{Tags: f.kept.tags}
	}
	l.tags = newTagLinks(&f.key, opts.Tags)
	if err != nil {
		l.result.err = err
		c.fail(&l.change, err, opts)
		// A loader that finds no row seldom knows the tags that the row would have had.
		l.anyTags = l.erase && given != nil && l.tags == nil
		return
	}
	var t traits
	if given == nil {
		t = c.renewed(f.kept)
	} else {
		t = c.traitsFor(opts)
	}
	l.result = result[V]{value: value, deadline: t.deadline}
	c.store(&l.change, value, &t)
}

func (c *Cache[K, V]) failAll(j *job[K, V], err error) *outcome[K, V] {
	answers := make([]answer[V], len(j.flights))
	for i := range answers {
		answers[i].err = err
	}
	return c.prepare(j, answers, err)
}

// land stores the job's outcome and answers its callers, unless it has ended already.
func (c *Cache[K, V]) land(j *job[K, V], out *outcome[K, V], began int64) {
	if j.ended.Swap(true) {
		return
	}
	took := time.Duration(c.clock.Now() - began)
	c.release(j)
	c.conclude(j, c.settle(j, out.landings), took, out.err, out.failed)
}

// settle lands every flight before any callback runs, so that a callback cannot wait for this job.
func (c *Cache[K, V]) settle(j *job[K, V], landings []landing[K, V]) mutation[K, V] {
	m := mutation[K, V]{c: c}
	for i, f := range j.flights {
		l := &landings[i]
		f.result = l.result
		if l.anyTags {
			f.watch(func(string) bool { return true })
		} else if l.tags != nil {
			f.watch(l.tags.has)
		}
		if m.apply(&l.change); !l.applied {
			c.unregister(f)
		}
		f.close()
	}
	m.refund()
	return m
}

// conclude runs the callbacks of a settled job, and then answers its callers.
func (c *Cache[K, V]) conclude(j *job[K, V], m mutation[K, V], took time.Duration, err error, failed bool) {
	if j.done != nil {
		defer close(j.done)
	}
	defer m.finishUnattended()
	c.countLoad(j.keys, took, err, failed)
}

// abandon ends a job with an error that is no fault of its loader, and so is not remembered.
func (c *Cache[K, V]) abandon(j *job[K, V], err error) {
	if j.ended.Swap(true) {
		return
	}
	for _, f := range j.flights {
		f.result = result[V]{err: err}
		c.unregister(f)
		f.close()
	}
	close(j.done)
	if cancel := j.cancel.Load(); cancel != nil {
		(*cancel)()
	}
}

func (c *Cache[K, V]) unregister(f *flight[K, V]) {
	s := c.shardOf(f.hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flights.remove(f)
}
