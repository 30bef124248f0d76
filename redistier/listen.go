package redistier

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	errSilent      = errors.New("it fell silent")
	errMissed      = errors.New("an announcement was missed")
	errReconnected = errors.New("the client reconnected")
	errNewJournal  = errors.New("the journal was lost or rolled back")
)

// listen keeps a subscription until Close. It calls tried whenever an attempt succeeds or fails.
func (m *member) listen(tried func()) {
	for {
		err := m.session(tried)
		m.subscribed.Store(false)
		tried()
		if m.life.Err() != nil {
			return
		}
		m.stats.fail(fmt.Errorf("no subscription: %w", err))
		m.link.relocate(m.life)
		sleep(m.life, retryPause())
	}
}

// session applies announcements for as long as it is sure to have had them all, and returns why it no
// longer is. It does not use the client's Channel, which reconnects and drops messages unannounced.
func (m *member) session(began func()) error {
	ctx, cancel := context.WithCancel(m.life)
	defer cancel()
	events := make(chan any, 64)
	m.workers.Go(func() { m.receive(ctx, events) })

	patience := m.cfg.Heartbeat + m.cfg.Timeout
	silence := time.NewTimer(patience)
	defer silence.Stop()
	var due int64 // announcements that had been sent by the previous heartbeat
	for {
		var event any
		select {
		case event = <-events:
		case <-silence.C:
			return errSilent
		case <-ctx.Done():
			return ctx.Err()
		}

		switch event := event.(type) {
		case error:
			return event
		case *redis.Subscription:
			if m.subscribed.Load() {
				return errReconnected
			}
			if err := m.resync(ctx); err != nil {
				return err
			}
			m.workers.Go(func() { m.watchJournal(ctx, events) })
			began()
		case *redis.Message:
			if err := m.hear(decodeAnnouncement([]byte(event.Payload))); err != nil {
				return err
			}
		case position:
			if m.heard.Load().sent < due {
				return errMissed
			}
			due = event.sent
			continue // it came by another connection, and says nothing of this one
		}
		silence.Reset(patience)
	}
}

// resync drops L1 once the subscription stands. That covers every announcement up to the position read
// before it, and the later ones will arrive.
func (m *member) resync(ctx context.Context) error {
	now, _, err := m.readJournal(ctx)
	if err != nil {
		return err
	}
	m.applyUnattended(invalidation{kind: ofAll})
	if m.heard.Swap(&now) != nil {
		m.stats.resyncs.Add(1)
	}
	m.subscribed.Store(true)
	return nil
}

func (m *member) hear(a announcement) error {
	if a.sender != m.id {
		m.applyUnattended(a.invalidation)
	}
	// Channels span a server's databases, so another id may be another database's journal. If it is
	// ours begun again, the heartbeat will find out.
	switch heard := m.heard.Load(); {
	case a.at.id != heard.id || a.at.sent <= heard.sent:
	case a.at.sent == heard.sent+1:
		m.heard.Store(&a.at)
	default:
		return errMissed
	}
	return nil
}

// receive subscribes, and passes on all that comes of it. Any call here may block for as long as the
// client's own timeouts allow, so the session makes none itself.
func (m *member) receive(ctx context.Context, events chan<- any) {
	sub := m.link.client.Subscribe(ctx, m.keys.journal)
	m.workers.Go(func() {
		defer sub.Close() //nolint:errcheck // it is given up either way
		for sleep(ctx, m.cfg.Heartbeat) {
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
func (m *member) watchJournal(ctx context.Context, events chan<- any) {
	for sleep(ctx, m.cfg.Heartbeat) {
		switch now, follows, err := m.readJournal(ctx); {
		case follows:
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
