package pgnotify

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"

	"github.com/defter/defter/internal/fleet"
)

// readOnlyTransaction is the SQLSTATE with which a standby refuses LISTEN.
const readOnlyTransaction = "25006"

var errNoDelivery = errors.New("a test notification did not arrive, as happens behind a pooler such as PgBouncer " +
	"in transaction or statement mode; give New a pool that connects directly, or in session mode")

// A session is one listening connection. It is for one goroutine.
type session struct {
	f       *follower
	conn    *pgconn.PgConn
	decoder decoder
	ticket  uint64 // the last call of Sync that a checkpoint answers

	// A marker is a notification on a channel that only this session listens to. Notifications arrive in the
	// order of their commits, so a marker follows all that committed before it.
	markers string // the channel, which needs no quotes
	marked  bool   // the latest has arrived
}

func (f *follower) openSession() (*session, error) {
	s := &session{f: f, markers: "defter_" + fleet.Nonce()}
	var err error
	s.conn, err = f.connect(s.receive)
	if err != nil {
		return nil, fmt.Errorf("pgnotify: %w", err)
	}
	err = s.listen()
	if err == nil {
		return s, nil
	}
	s.close()
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == readOnlyTransaction {
		err = fmt.Errorf("the server is a standby, which gets no notifications; give New a pool for the primary: %w", err)
	}
	return nil, fmt.Errorf("pgnotify: cannot listen: %w", err)
}

// connect goes around the pool, which may be exhausted, and may have another use for notifications.
func (f *follower) connect(receive pgconn.NotificationHandler) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(f.Life, f.cfg.Timeout)
	defer cancel()
	cfg := f.pool.Config() // a copy
	if cfg.BeforeConnect != nil {
		if err := cfg.BeforeConnect(ctx, cfg.ConnConfig); err != nil {
			return nil, fmt.Errorf("the pool's BeforeConnect: %w", err)
		}
	}
	cfg.ConnConfig.OnNotification = receive
	cfg.ConnConfig.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: conn.Conn()} // ends a wait at once, and harms nothing
	}
	return pgconn.ConnectConfig(ctx, &cfg.ConnConfig.Config)
}

// listen begins with the markers, so that a pooler's shared connection is never left listening to the channel.
func (s *session) listen() error {
	if err := s.exec(s.conn, "LISTEN "+s.markers); err != nil {
		return err
	}
	if err := s.probe(); err != nil {
		_ = s.exec(s.conn, "UNLISTEN "+s.markers) // a pooler keeps the server's connection
		return err
	}
	// With this timeout the server drops a frozen or vanished instance, which would hold up its queue.
	patience := min(s.f.cfg.Timeout, time.Hour) + s.f.cfg.heartbeat()
	channel := pgx.Identifier{s.f.cfg.Channel}.Sanitize()
	return s.exec(s.conn, fmt.Sprintf("SET tcp_user_timeout = %d; LISTEN %s", fleet.Millis(patience), channel))
}

// probe sends a marker from another connection. The session's own would arrive even through a pooler.
func (s *session) probe() error {
	other, err := s.f.connect(nil)
	if err != nil {
		return err
	}
	defer s.f.disconnect(other)
	return s.mark(other)
}

// mark sends a marker, and waits for it.
func (s *session) mark(from *pgconn.PgConn) error {
	s.marked = false
	if err := s.exec(from, "NOTIFY "+s.markers); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.f.Life, s.f.cfg.Timeout)
	defer cancel()
	for !s.marked {
		err := s.conn.WaitForNotification(ctx)
		if pgconn.Timeout(err) {
			return errNoDelivery
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// run fills the inbox until the connection fails or falls silent, or until Close.
func (s *session) run() error {
	for {
		if err := s.idle(); err != nil {
			return err
		}
		reached := checkpoint{time.Now(), s.f.tickets.latest()}
		if err := s.catchUp(reached.ticket > s.ticket); err != nil {
			return err
		}
		if err := s.decoder.finish(); err != nil {
			s.reject(err)
		}
		s.ticket = reached.ticket
		s.f.inbox.reach(reached)
	}
}

// idle receives until the next heartbeat, or a call of Sync.
func (s *session) idle() error {
	ctx, cancel := context.WithTimeout(s.f.Life, s.f.cfg.heartbeat())
	defer cancel()
	s.f.tickets.interruptAfter(s.ticket, cancel)
	for ctx.Err() == nil {
		if err := s.conn.WaitForNotification(ctx); err != nil && (ctx.Err() == nil || s.conn.IsClosed()) {
			return err
		}
	}
	return s.f.Life.Err()
}

// catchUp makes a round trip. A server sends the notifications that it has been signaled before it ends any reply,
// and that is enough for a heartbeat. Only Sync pays for a marker, which wakes every listener of the database, and
// also follows a commit that is visible but has yet to signal.
func (s *session) catchUp(forSync bool) error {
	if forSync {
		return s.mark(s.conn)
	}
	return s.exec(s.conn, "-- defter heartbeat")
}

func (s *session) receive(_ *pgconn.PgConn, n *pgconn.Notification) {
	if n.Channel == s.markers {
		s.marked = true
		return
	}
	invalidations, err := s.decoder.decode(n.Payload)
	if err != nil {
		s.reject(err)
	}
	for _, inv := range invalidations {
		s.f.inbox.add(inv)
	}
}

func (s *session) reject(cause error) {
	s.f.CountError(fmt.Errorf("pgnotify: emptied the cache for a payload that cannot be understood: %w", cause))
	s.f.inbox.miss()
}

func (s *session) exec(conn *pgconn.PgConn, sql string) error {
	ctx, cancel := context.WithTimeout(s.f.Life, s.f.cfg.Timeout)
	defer cancel()
	return conn.Exec(ctx, sql).Close()
}

func (s *session) close() { s.f.disconnect(s.conn) }

func (f *follower) disconnect(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), f.cfg.Timeout)
	defer cancel()
	_ = conn.Close(ctx) // it is given up either way
}
