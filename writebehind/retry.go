package writebehind

// An error from Save does not say whether the store is down or a write is bad. Only a save that
// succeeds tells them apart, so failed writes go through three stages.
//
//  1. A batch that fails is stalled: it is retried unchanged, with pauses, and all else waits. A retry
//     that fails is followed at once by a probe, which is a save of one other write. A long outage thus
//     costs two calls for each pause, and the first call after it is the batch as it was.
//  2. If a probe succeeds, the stalled writes are suspects. They are saved in halves, and a half that
//     fails is halved again, with no pause. A long run of failures stalls the latest, as in 1.
//  3. A write is refused if it alone explains one failure, another save then succeeds, and it fails
//     again by itself. It is set aside, holds nothing up, and is retried now and then.

import (
	"container/list"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// probeAfter is how often a batch fails before it is probed. One failure is mostly a passing fault.
	probeAfter = 2
	// burst is how many saves may fail in a row without a pause. Halving a batch of 1,000 takes ten.
	burst = 16
)

// A step is the reason for a save.
type step int

const (
	idle step = iota
	saveNew
	retryStalled
	probeNew
	probeFailed
	saveSuspects
	retryRefused
)

// retries decides what is saved next, and when. The queue's lock guards it and its tickets.
type retries struct {
	minPause, maxPause, interval time.Duration
	replaces                     bool // there is no Merge
	maxRefused                   int

	step      step // of the save under way, or else of the last
	underWay  bool
	attempts  uint64
	successes uint64
	streak    int   // failures since the last success
	lastErr   error // of the last failure

	stalled    []*ticket
	stalls     int    // failures of the stalled batch
	allStalls  uint64 // of any batch, ever
	pause      time.Duration
	retryAt    time.Time
	probesDue  int
	lacksProbe bool   // the last probe found no new write, so the next one to fall due ends the pause
	newProbes  uint64 // how many probes were of new writes
	oldProbes  uint64 // and of failed ones
	probedNew  bool   // the last probe since a success was of a new write

	suspects list.List // of []*ticket

	aside     list.List // of *ticket: refused, in the order of their last failure
	rewritten list.List // of *ticket: refused, with a newer write behind them
	asideAt   time.Time // when one of them is retried, whatever the streak
	dropped   *ticket   // the last that overflowed

	drains int    // calls of Flush and Close under way
	urgent uint64 // writes up to this id do not wait for their interval
}

// next returns the next step and the time until it. hasNew says whether a write awaits its first save,
// and untilNew when that is due.
func (r *retries) next(hasNew bool, untilNew time.Duration) (step, time.Duration) {
	if len(r.stalled) > 0 {
		return r.nextStalled(hasNew, untilNew)
	}
	next, wait := r.nextFailed()
	if !hasNew {
		return next, wait
	}
	// Where both are due they take turns, so that neither starves.
	bothDue := untilNew <= 0 && wait <= 0
	if next == idle || bothDue && r.step != saveNew || !bothDue && untilNew < wait {
		return saveNew, untilNew
	}
	return next, wait
}

func (r *retries) nextStalled(hasNew bool, untilNew time.Duration) (step, time.Duration) {
	if r.probesDue > 0 {
		r.probesDue--
		choices, _ := r.probeChoices()
		hasOld, awaited := len(choices) > 0, r.lacksProbe
		r.lacksProbe = !hasNew
		switch {
		case hasNew && (awaited || !hasOld || !r.probedNew):
			r.probedNew = true
			return probeNew, 0
		case hasOld:
			r.probedNew = false
			return probeFailed, 0
		}
		r.probesDue = 0
	}
	if r.lacksProbe && hasNew {
		return retryStalled, min(untilNew, time.Until(r.retryAt))
	}
	return retryStalled, time.Until(r.retryAt)
}

func (r *retries) nextFailed() (step, time.Duration) {
	switch {
	case r.suspects.Len() > 0:
		return saveSuspects, 0
	case r.refusedLen() == 0:
		return idle, 0
	case r.streak >= burst:
		return retryRefused, time.Until(r.asideAt)
	case r.drains > 0:
		return retryRefused, 0
	case r.rewritten.Len() > 0:
		return retryRefused, min(time.Until(r.asideAt), r.interval-time.Since(front(&r.rewritten).newerSince))
	default:
		return retryRefused, time.Until(r.asideAt)
	}
}

// take returns the tickets for a step that saves writes which have failed before.
func (r *retries) take(s step) []*ticket {
	switch s {
	case retryStalled:
		return slices.Clone(r.stalled)
	case probeFailed:
		choices, promising := r.probeChoices()
		if !promising {
			r.probesDue = 0
		}
		t := choices[scatter(&r.oldProbes, len(choices))]
		t.probed = true
		return []*ticket{t}
	case saveSuspects:
		return r.suspects.Remove(r.suspects.Front()).([]*ticket)
	default:
		return []*ticket{r.takeRefused()}
	}
}

// probeChoices returns the failed writes that would make a save other than the stalled one.
// If it can, it returns only the promising ones, which have never failed by themselves.
func (r *retries) probeChoices() (choices []*ticket, promising bool) {
	if len(r.stalled) > 1 || r.joins(r.stalled[0]) {
		choices = append(choices, r.stalled...)
	}
	for e := r.suspects.Front(); e != nil; e = e.Next() {
		choices = append(choices, e.Value.([]*ticket)...)
	}
	failedAlone := func(t *ticket) bool { return t.probed || t.failure.size == 1 }
	if untried := slices.DeleteFunc(slices.Clone(choices), failedAlone); len(untried) > 0 {
		return untried, true
	}
	return choices, false
}

// scatter counts a turn, and returns an index below n. Bad writes often come in runs, so the turns
// start at the end and jump about. The stride is prime, so n turns reach every index.
func scatter(turns *uint64, n int) int {
	const stride = 2654435761
	back := *turns * stride % uint64(n)
	*turns++
	return n - 1 - int(back)
}

// joins reports whether the key's newer write may be merged into t, which it may put right. Until t is
// refused the store may have it, and then only a write that replaces it is safe.
func (r *retries) joins(t *ticket) bool {
	return t.newerID != 0 && (t.refused() || r.replaces)
}

// hurry ends any pause, and lets the next be short.
func (r *retries) hurry() {
	r.streak, r.pause, r.retryAt = 0, 0, time.Time{}
	r.stalls = min(r.stalls, probeAfter)
}

// exhausted reports whether a drain that began when allStalls had this value has sat through enough.
// It sees the probes of the last try out.
func (r *retries) exhausted(allStalls uint64) bool {
	probing := r.underWay && (r.step == probeNew || r.step == probeFailed)
	return r.stalls >= patience && r.allStalls-allStalls >= patience && !probing
}

// settle ends the save of batch, whose saved tickets are gone. It returns the write that was refused, if any.
func (r *retries) settle(batch []*ticket, err error) (refused *ticket) {
	r.attempts++
	r.underWay = false
	alone := len(batch) == 1
	batch = slices.DeleteFunc(batch, isGone)
	if len(batch) == 0 {
		r.succeeded()
		return nil
	}
	r.streak++
	r.lastErr = err
	if r.step == probeFailed {
		return nil
	}

	before := batch[0].failure
	failedAlone := alone && before != nil && before.unsaved == 1
	now := &failure{err, r.attempts, r.successes, len(batch), len(batch)}
	for _, t := range batch {
		t.failure, t.joinedID = now, 0
	}
	switch {
	case r.step == probeNew:
		r.suspects.PushBack(batch)
	case r.step == saveNew, r.step == retryStalled:
		r.stall(batch)
	case r.step == retryRefused, failedAlone && before.successes < r.successes:
		r.setAside(batch[0])
		return batch[0]
	case failedAlone, r.streak >= burst:
		r.stalls = probeAfter - 1
		r.stall(batch)
	case alone:
		r.suspects.PushBack(batch) // for its second chance, after the others
	default:
		r.suspect(batch)
	}
	return nil
}

func (r *retries) succeeded() {
	if r.step == probeFailed {
		r.shedSuspects()
	}
	if r.step == retryRefused {
		r.asideAt = time.Time{} // what cured this one may have cured the next
	}
	r.suspect(slices.DeleteFunc(r.stalled, isGone))
	r.successes++
	r.stalled, r.lacksProbe = nil, false
	r.streak, r.stalls, r.pause = 0, 0, 0
	r.probesDue, r.probedNew = 0, false
}

func (r *retries) shedSuspects() {
	for e := r.suspects.Front(); e != nil; {
		next := e.Next()
		group := slices.DeleteFunc(e.Value.([]*ticket), isGone)
		e.Value = group
		if len(group) == 0 {
			r.suspects.Remove(e)
		}
		e = next
	}
}

func (r *retries) stall(batch []*ticket) {
	r.stalled = batch
	r.stalls++
	r.allStalls++
	// Where many writes are bad, one probe proves little. So there are more, until Close would give up.
	r.probesDue = r.stalls - probeAfter + 1
	if r.stalls > patience {
		r.probesDue = 1
	}
	r.pause += min(max(r.pause, r.minPause), r.maxPause-r.pause)
	r.retryAt = jittered(r.pause)
}

// jittered returns the end of a pause. Jitter keeps the instances of a service from retrying in step.
func jittered(pause time.Duration) time.Time {
	return time.Now().Add(pause - rand.N(pause/4+1))
}

// suspect makes the halves of batch the next to be saved.
func (r *retries) suspect(batch []*ticket) {
	middle := len(batch) / 2
	for _, half := range [...][]*ticket{batch[middle:], batch[:middle]} {
		if len(half) > 0 {
			r.suspects.PushFront(slices.Clone(half))
		}
	}
}

// owes reports whether a drain waits for any failed write. It does not wait for the refused ones of a
// store that seems to be down.
func (r *retries) owes(id, attempt uint64) bool {
	owed := func(t *ticket) bool { return t.owed(id, attempt) }
	if slices.ContainsFunc(r.stalled, owed) {
		return true
	}
	for e := r.suspects.Front(); e != nil; e = e.Next() {
		if slices.ContainsFunc(e.Value.([]*ticket), owed) {
			return true
		}
	}
	if r.streak >= burst || r.stalls >= patience {
		return false
	}
	return find(&r.aside, owed) != nil || find(&r.rewritten, owed) != nil
}
