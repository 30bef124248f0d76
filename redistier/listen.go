package redistier

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/defter/defter/internal/fleet"
)

var (
	errSilent      = errors.New("it fell silent")
	errMissed      = errors.New("an announcement was missed")
	errReconnected = errors.New("the client reconnected")
	errNewJournal  = errors.New("the journal was lost or rolled back")
)

// askForChannelEvery is how often a user who has no right to the channel asks for it again.
const askForChannelEvery = time.Minute

// Follow keeps a subscription until Close. While it has none, it polls the journal at each heartbeat.
func (s *store) Follow(tried func()) {
	s.Workers.Go(func() { s.BoundLag(s.outageLag) })
	polls := time.NewTicker(s.heartbeat)
	defer polls.Stop()
	for {
		err := s.session(tried, polls.C)
		if redis.IsPermissionError(err) && s.pollInstead(tried, polls.C) {
			continue
		}
		s.Following.Store(false)
		tried()
		if s.Life.Err() != nil {
			return
		}
		s.CountError(fmt.Errorf("no subscription: %w", err))
		s.relocate(s.Life)
		select {
		case <-polls.C:
			_ = s.catchUp(s.Life) // the link counts its errors
		default:
		}
		fleet.Sleep(s.Life, fleet.RetryPause())
	}
}

// pollInstead follows the journal for a while with no subscription, and reports whether that went well. For a
// user who may have none, that is the usual way and no fault.
func (s *store) pollInstead(tried func(), polls <-chan time.Time) bool {
	for began := time.Now(); time.Since(began) < askForChannelEvery; {
		if err := s.catchUp(s.Life); err != nil {
			return false
		}
		s.Following.Store(true)
		tried()
		select {
		case <-polls:
		case <-s.Life.Done():
			return false
		}
	}
	return true
}

// session applies announcements for as long as it is sure to have had them all, and returns why it no
// longer is. It does not use the client's Channel, which reconnects and drops messages unannounced.
func (s *store) session(began func(), polls <-chan time.Time) error {
	ctx, cancel := context.WithCancel(s.Life)
	defer cancel()
	events := make(chan any, 64)
	s.Workers.Go(func() { s.receive(ctx, events) })

	patience := s.heartbeat + s.Config.Timeout
	silence := time.NewTimer(patience)
	defer silence.Stop()
	var due reading // at the previous heartbeat
	for {
		var event any
		select {
		case event = <-events:
		case <-polls: // the server has yet to answer the request to subscribe
			_ = s.catchUp(ctx)
			continue
		case <-silence.C:
			return errSilent
		case <-ctx.Done():
			return ctx.Err()
		}

		switch event := event.(type) {
		case error:
			return event
		case *redis.Subscription:
			if polls == nil {
				return errReconnected
			}
			if err := s.catchUp(ctx); err != nil { // and any later announcement will arrive
				return err
			}
			s.Following.Store(true)
			s.Workers.Go(func() { s.watchJournal(ctx, events) })
			polls = nil
			began()
		case *redis.Message:
			if err := s.hear(event.Payload); err != nil {
				return err
			}
		case reading:
			if s.heard.Load().sent < due.sent {
				return errMissed
			}
			s.vouchFor(event, due)
			due = event
			continue // it came by another connection, and says nothing of this one
		}
		silence.Reset(patience)
	}
}

// vouchFor takes readings from the latest back, and vouches for the first that L1 has caught up with.
func (s *store) vouchFor(readings ...reading) {
	for _, r := range readings {
		if r.follows && r.sent <= s.heard.Load().sent {
			s.Vouch(r.asked)
			s.Following.Store(true)
			return
		}
	}
}

func (s *store) hear(payload string) error {
	at, announcement := splitPayload(payload)
	s.Hear(announcement)
	// Channels span a server's databases, so another id may be another database's journal. If it is
	// ours begun again, the heartbeat will find out.
	switch heard := s.heard.Load(); {
	case at.id != heard.id || at.sent <= heard.sent:
	case at.sent == heard.sent+1:
		s.heard.Store(&at)
	default:
		return errMissed
	}
	return nil
}

// receive subscribes, and passes on all that comes of it. Any call here may block for as long as the
// client's own timeouts allow, so the session makes none itself.
func (s *store) receive(ctx context.Context, events chan<- any) {
	sub := s.client.Subscribe(ctx, s.keys.journal)
	s.Workers.Go(func() {
		defer sub.Close() //nolint:errcheck // it is given up either way
		for fleet.Sleep(ctx, s.heartbeat) {
			if err := sub.Ping(ctx); err != nil {
				post(ctx, events, err)
			}
		}
	})
	for {
		event, err := sub.Receive(ctx)
		if err != nil {
			post(ctx, events, err)
			return
		}
		post(ctx, events, event)
	}
}

// watchJournal finds a subscription that answers pings but gets no announcements, as on a deposed
// primary or a node cut off from its cluster.
func (s *store) watchJournal(ctx context.Context, events chan<- any) {
	for fleet.Sleep(ctx, s.heartbeat) {
		switch now, err := s.readJournal(ctx, false); {
		case now.follows:
			post(ctx, events, now)
		case err == nil:
			post(ctx, events, errNewJournal)
		}
	}
}

func post(ctx context.Context, events chan<- any, event any) {
	select {
	case events <- event:
	case <-ctx.Done():
	}
}
