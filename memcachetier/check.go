package memcachetier

import (
	"context"
	"time"

	"github.com/defter/defter/internal/fleet"
)

// Follow checks for announcements four times in each MaxLag, so a check may be slow and still be in time.
// A hit takes no part in this, and so costs what it does without a tier.
func (s *store) Follow(tried func()) {
	s.Workers.Go(s.enforceLag)
	s.Workers.Go(s.warnOfPending)
	for {
		next := time.Now().Add(s.maxLag / 4)
		err := s.check(s.Life)
		tried()
		pause := time.Until(next)
		if err != nil {
			pause = min(pause, fleet.RetryPause())
		}
		if !fleet.Sleep(s.Life, pause) {
			return
		}
	}
}

// check brings L1 up to date. It fails if any server is down, since the writers then announce nothing.
func (s *store) check(ctx context.Context) error {
	ctx = s.Link.Insist(ctx)
	last := s.surveyed.Load()
	v, err := s.review(ctx)
	switch {
	case err != nil:
	case v.agreed():
		err = s.catchUp(ctx, v)
	default:
		s.sitOut(last.agreed())
	}
	if err != nil {
		s.distrust()
	}
	return err
}

func (s *store) distrust() {
	s.trusted.Store(nil)
	s.Following.Store(false)
}

// sitOut keeps to MaxLag during a dispute, when writes may go unheard.
func (s *store) sitOut(isNew bool) {
	s.distrust()
	s.heard.Store(0) // so that its end empties L1 too
	if isNew {
		s.CountError(s.Config.Errorf("%w", errDisputed))
	}
	if isNew || time.Since(*s.checked.Load()) >= s.maxLag/2 {
		s.resync()
	}
}

// catchUp applies the announcements that are new, or empties L1 if it cannot get them all.
func (s *store) catchUp(ctx context.Context, v *survey) error {
	heard := s.heard.Load()
	now, whole, err := s.readSince(ctx, s.keys.announcements, heard, s.Hear)
	if err != nil {
		return err
	}
	if !whole {
		s.DropL1()
	}
	if !whole && heard != 0 {
		s.CountResync()
	}
	s.heard.Store(now)
	s.checked.Store(&v.began)
	s.trusted.Store(v.layout)
	s.Following.Store(true)
	return nil
}

// enforceLag empties L1 whenever it has gone unchecked for too long. It has a goroutine of its own, since
// a check may hang for longer than that.
//
// The end of the wait is a sleep of its own. So a process that wakes from a pause still has that long for a
// check, and keeps L1 if the journal shows what it missed.
func (s *store) enforceLag() {
	lastChance := s.maxLag / 4
	limit := s.outageLag - s.maxLag/8 - lastChance // the eighth leaves time to empty it
	unchecked := func() time.Duration { return time.Since(*s.checked.Load()) }
	for {
		wait := limit - unchecked()
		if !fleet.Sleep(s.Life, wait) {
			return
		}
		if unchecked() < limit {
			continue
		}
		if !fleet.Sleep(s.Life, lastChance+min(wait, 0)) {
			return
		}
		if unchecked() >= limit+lastChance {
			s.Following.Store(false)
			s.resync()
		}
	}
}

// resync empties L1. All that it gets from here on is read anew.
func (s *store) resync() {
	now := time.Now()
	s.DropL1()
	s.CountResync()
	s.checked.Store(&now)
}
