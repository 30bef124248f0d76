package pgnotify

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/defter/defter/internal/access"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/tier"
)

var errNilCache = errors.New("pgnotify: the cache is nil")

// A follower is a Listener without its type parameter. It has three goroutines: one listens and fills the inbox,
// one applies the inbox to the cache, and one expires entries while no checkpoint vouches for them.
type follower struct {
	fleet.Follower
	cfg       Config
	pool      *pgxpool.Pool
	keys      keyTexts
	inbox     inbox
	tickets   tickets
	connected atomic.Bool
}

func follow(local any, pool *pgxpool.Pool, cfg Config) (*follower, error) {
	if pool == nil {
		return nil, errors.New("pgnotify: the pool is nil")
	}
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("pgnotify: %w", err)
	}
	f := &follower{cfg: cfg.withDefaults(), pool: pool}
	if err := f.Init("pgnotify", local); err != nil {
		return nil, err
	}
	keyType, _ := access.Of(local).Types()
	f.keys = newKeyTexts(f.Keys, keyType)
	f.inbox.filled = make(chan struct{}, 1)
	f.tickets.settled = make(chan struct{})

	s, err := f.openSession()
	if err != nil {
		f.Stop()
		return nil, err
	}
	f.connected.Store(true)
	f.Workers.Go(func() { f.listenLoop(s) })
	began := time.Now()
	f.DropL1()
	f.reach(checkpoint{at: began})
	f.Workers.Go(f.applyLoop)
	f.Workers.Go(func() { f.BoundLag(f.cfg.OutageLag) })
	return f, nil
}

// listenLoop runs the session, and another after each that fails, until Close.
func (f *follower) listenLoop(s *session) {
	for s != nil {
		err := s.run()
		f.connected.Store(false)
		f.Following.Store(false)
		if f.Life.Err() == nil {
			f.CountError(fmt.Errorf("pgnotify: lost the connection: %w", err))
		}
		s.close()
		s = f.reopenSession()
	}
}

// reopenSession returns nil at Close. Its pause grows to about a second, since each attempt costs the server a process.
func (f *follower) reopenSession() *session {
	for pauses := time.Duration(1); fleet.Sleep(f.Life, pauses*fleet.RetryPause()); pauses = min(pauses+1, 10) {
		ticket := f.tickets.latest()
		s, err := f.openSession()
		if err == nil {
			// The cache is emptied after LISTEN took effect, so each commit is either heard or seen by the next load.
			s.ticket = f.tickets.latest()
			f.connected.Store(true)
			f.inbox.miss()
			f.inbox.reach(checkpoint{time.Now(), s.ticket})
			return s
		}
		if f.Life.Err() == nil {
			f.CountError(err)
			f.tickets.settle(ticket, err)
		}
	}
	return nil
}

func (f *follower) applyLoop() {
	for {
		select {
		case <-f.inbox.filled:
		case <-f.Life.Done():
			return
		}
		w := f.inbox.take()
		if w.missed {
			f.resync()
		}
		for _, inv := range w.invalidations {
			f.apply(inv)
		}
		if !w.reached.at.IsZero() {
			f.reach(w.reached)
		}
	}
}

func (f *follower) apply(inv fleet.Invalidation) {
	if inv.Kind == fleet.OfKeys {
		texts := inv.Names
		inv.Names = make([]string, 0, len(texts))
		for _, text := range texts {
			names := f.keys.namesOf(text)
			if names == nil {
				f.CountError(fmt.Errorf("pgnotify: emptied the cache for a key that is no %v", f.keys.typ.Reflect()))
				f.resync()
				return
			}
			inv.Names = append(inv.Names, names...)
		}
	}
	f.ApplyUnattended(inv)
}

func (f *follower) resync() {
	f.CountResync()
	f.DropL1()
}

// reach records that the cache has applied all that came before the checkpoint.
func (f *follower) reach(c checkpoint) {
	f.Vouch(c.at)
	f.Following.Store(true)
	f.tickets.settle(c.ticket, nil)
}

func (f *follower) stats() tier.Stats {
	s := f.Stats()
	s.Degraded = s.Degraded || !f.connected.Load()
	return s
}

func (f *follower) close() {
	f.Stop()
	f.Wait(f.cfg.Timeout)
}
