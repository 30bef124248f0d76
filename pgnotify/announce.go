package pgnotify

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/defter/defter/internal/fleet"
)

// A DB is a pgx transaction, connection or pool. For database/sql, see [SQL].
type DB interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
}

// An SQLDB is an *sql.Tx, *sql.Conn or *sql.DB.
type SQLDB interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// SQL lets a Listener announce through database/sql.
func SQL(db SQLDB) DB {
	if db == nil {
		return nil
	}
	return sqlDB{db}
}

type sqlDB struct{ db SQLDB }

func (s sqlDB) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	_, err := s.db.ExecContext(ctx, query, args...)
	return pgconn.CommandTag{}, err
}

// notifyLines sends each line as a payload. It is one statement, so that even a pool sends all or none.
const notifyLines = `SELECT pg_notify($1, payload) FROM unnest(string_to_array($2, chr(10))) AS payload`

func (f *follower) announce(ctx context.Context, db DB, inv fleet.Invalidation) error {
	if db == nil {
		return errors.New("pgnotify: db is nil")
	}
	if inv.Kind != fleet.OfAll && len(inv.Names) == 0 {
		return nil
	}
	_, err := db.Exec(ctx, notifyLines, f.cfg.Channel, strings.Join(encode(inv), "\n"))
	if err != nil {
		return fmt.Errorf("pgnotify: announcing on %q: %w", f.cfg.Channel, err)
	}
	return nil
}
