// Command example runs two instances that cache the prices in one table. It takes the address of a database,
// in which it creates and drops the table example_prices.
//
//	go run ./pgnotify/example postgres://localhost/scratch
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/defter/defter"
	"github.com/defter/defter/pgnotify"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: example postgres://host/database")
	}
	if err := run(context.Background(), os.Args[1], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// An instance stands for one process of a service.
type instance struct {
	pool     *pgxpool.Pool
	cache    *defter.Cache[string, int]
	listener *pgnotify.Listener[string]
	queries  int
}

func start(pool *pgxpool.Pool) (*instance, error) {
	cache, err := defter.New(defter.Config[string, int]{MaxEntries: 10_000})
	if err != nil {
		return nil, err
	}
	listener, err := pgnotify.New(cache, pool, pgnotify.Config{Channel: "prices"})
	if err != nil {
		return nil, err
	}
	return &instance{pool: pool, cache: cache, listener: listener}, nil
}

func (in *instance) load(ctx context.Context, item string) (cents int, err error) {
	in.queries++
	err = in.pool.QueryRow(ctx, "SELECT cents FROM example_prices WHERE item = $1", item).Scan(&cents)
	return cents, err
}

func run(ctx context.Context, address string, out io.Writer) error {
	pool, err := pgxpool.New(ctx, address)
	if err != nil {
		return err
	}
	defer pool.Close()
	_, err = pool.Exec(ctx, "CREATE TABLE example_prices AS SELECT 'tea'::text AS item, 250 AS cents")
	if err != nil {
		return err
	}
	defer pool.Exec(ctx, "DROP TABLE example_prices") //nolint:errcheck // the example is over
	_, err = pool.Exec(ctx, pgnotify.TriggerSQL("prices", "example_prices", "item"))
	if err != nil {
		return err
	}

	var instances [2]*instance
	for i := range instances {
		instances[i], err = start(pool)
		if err != nil {
			return err
		}
		defer instances[i].listener.Close() //nolint:errcheck // it never fails
	}

	// These writers know nothing of the caches.
	for _, sql := range []string{
		"SELECT 'no write'",
		"BEGIN; UPDATE example_prices SET cents = 1; ROLLBACK",
		"UPDATE example_prices SET cents = 300",
	} {
		if _, err := pool.Exec(ctx, sql); err != nil {
			return err
		}
		_, _ = fmt.Fprintln(out, sql)
		for i, in := range instances {
			// Sync makes the output certain. A service needs it only to read its own writes.
			if err := in.listener.Sync(ctx); err != nil {
				return err
			}
			cents, err := in.cache.GetOrLoad(ctx, "tea", in.load)
			if err != nil {
				return err
			}
			_, _ = fmt.Fprintf(out, "  instance %d: tea costs %d; queries so far: %d\n", i+1, cents, in.queries)
		}
	}
	return nil
}
