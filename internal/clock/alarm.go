package clock

import (
	"sync"
	"sync/atomic"
	"time"
	"weak"
)

// An Alarm is a one-shot timer for the earliest of many times. It is safe for concurrent use.
type Alarm struct {
	clock *Clock
	ring  func()
	next  atomic.Int64 // when it will ring, or Never; written under mu

	mu      sync.Mutex // guards the rest
	timer   *time.Timer
	stopped bool
}

// NewAlarm returns an alarm that calls ring, on a goroutine of its own. Ringing forgets every time
// that was asked for, so ring must ask again for those still to come. The alarm does not keep its
// owner from being collected.
func NewAlarm[T any](clock *Clock, owner *T, ring func(*T)) *Alarm {
	a := &Alarm{clock: clock}
	a.next.Store(Never)
	clock.aligning.Lock()
	clock.alarms = append(clock.alarms, a)
	clock.aligning.Unlock()
	weakOwner := weak.Make(owner)
	a.ring = func() {
		a.mu.Lock()
		a.next.Store(Never)
		a.mu.Unlock()
		if owner := weakOwner.Value(); owner != nil {
			ring(owner)
		}
	}
	return a
}

// Next returns when the alarm will ring, or Never.
func (a *Alarm) Next() int64 { return a.next.Load() }

// RingBy makes the alarm ring at the time, unless it will ring sooner.
func (a *Alarm) RingBy(t int64) {
	if t < a.Next() {
		a.advance(t)
	}
}

func (a *Alarm) advance(t int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if t >= a.Next() || a.stopped {
		return
	}
	a.next.Store(t)
	wait := time.Duration(t - a.clock.Now())
	if a.timer == nil {
		a.timer = time.AfterFunc(wait, a.ring)
	} else {
		a.timer.Reset(wait)
	}
}

// ringEarly makes an alarm that is set ring now.
func (a *Alarm) ringEarly() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.Next() != Never && !a.stopped {
		a.timer.Reset(0)
	}
}

// Stop silences the alarm for good.
func (a *Alarm) Stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	if a.timer != nil {
		a.timer.Stop()
	}
}
