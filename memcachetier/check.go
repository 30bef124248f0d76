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
	for {
		next := time.Now().Add(s.maxLag / 4)
		err := s.check(s.Life)
		tried()
		pause := time.Until(next)
		if err != nil {
			pause = min(s.maxLag/4, fleet.RetryPause())
		}
		if !fleet.Sleep(s.Life, pause) {
			return
		}
	}
}

// check applies the announcements that are new, or empties L1 if it cannot get them all.
func (s *store) check(ctx context.Context) error {
	began, heard := time.Now(), s.heard.Load()
	now, whole, err := s.readSince(s.Link.Insist(ctx), s.keys.announcements, heard, s.Hear)
	if err != nil {
		s.Following.Store(false)
		return err
	}
	if !whole {
		s.DropL1()
	}
	if !whole && heard != 0 {
		s.CountResync()
	}
	s.heard.Store(now)
	s.checked.Store(&began)
	s.Following.Store(true)
	return nil
}

// enforceLag empties L1 whenever it has gone unchecked for too long. It has a goroutine of its own, since
// a check may hang for longer than that.
func (s *store) enforceLag() {
	limit := s.outageLag - s.maxLag/8 // which leaves time to empty it
	for fleet.Sleep(s.Life, limit-time.Since(*s.checked.Load())) {
		now := time.Now()
		if now.Sub(*s.checked.Load()) < limit {
			continue
		}
		s.Following.Store(false)
		s.DropL1()
		s.CountResync()
		s.checked.Store(&now) // all that L1 gets from here on is read anew
	}
}
