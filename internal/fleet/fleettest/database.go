package fleettest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/defter/defter"
)

// ErrSource is the failure of a loader.
var ErrSource = errors.New("the database is down")

// A Database counts its queries. Each key's entry has one tag.
type Database struct {
	rows    sync.Map
	Queries atomic.Int64
}

// TagOf returns the key's tag.
func TagOf(key string) string { return "tag of " + key }

// Tagged returns options with the key's tag.
func Tagged(key string) defter.Options { return defter.Options{Tags: []string{TagOf(key)}} }

// Put writes a row. An empty one does not exist.
func (db *Database) Put(key, value string) { db.rows.Store(key, value) }

// Row reads a row, and counts no query.
func (db *Database) Row(key string) string {
	value, _ := db.rows.Load(key)
	row, _ := value.(string)
	return row
}

// Load is a loader.
func (db *Database) Load(_ context.Context, key string) (string, defter.Options, error) {
	db.Queries.Add(1)
	if row := db.Row(key); row != "" {
		return row, Tagged(key), nil
	}
	return "", Tagged(key), fmt.Errorf("no row: %w", defter.ErrNotFound)
}

// Plain drops a loader's options.
func Plain(load defter.LoaderWith[string, string]) defter.Loader[string, string] {
	return func(ctx context.Context, key string) (string, error) {
		value, _, err := load(ctx, key)
		return value, err
	}
}

// InBulk asks a loader for each key.
func InBulk(load defter.LoaderWith[string, string]) defter.BulkLoader[string, defter.Loaded[string]] {
	return func(ctx context.Context, keys []string) (map[string]defter.Loaded[string], error) {
		rows := make(map[string]defter.Loaded[string])
		for _, key := range keys {
			if value, opts, err := load(ctx, key); err == nil {
				rows[key] = defter.Loaded[string]{Value: value, Options: opts}
			} else if !errors.Is(err, defter.ErrNotFound) {
				return rows, err
			}
		}
		return rows, nil
	}
}

// expired returns a tagged value that is stale at once.
func expired(key, value string) defter.LoaderWith[string, string] {
	return Returning(value, defter.Options{ExpiresAt: time.Now(), Tags: []string{TagOf(key)}}, nil)
}

// Returning is a loader with a fixed answer.
func Returning(value string, opts defter.Options, err error) defter.LoaderWith[string, string] {
	return func(context.Context, string) (string, defter.Options, error) { return value, opts, err }
}

// A Gate holds loaders up after they have read their row.
type Gate struct{ Reached, Opened chan struct{} }

// NewGate returns a closed gate.
func NewGate() *Gate {
	return &Gate{make(chan struct{}, 1000), make(chan struct{})}
}

// Open lets every loader go on.
func (g *Gate) Open() { close(g.Opened) }

// After puts the gate at the end of a loader.
func (g *Gate) After(load defter.LoaderWith[string, string]) defter.LoaderWith[string, string] {
	return func(ctx context.Context, key string) (string, defter.Options, error) {
		value, opts, err := load(ctx, key)
		g.Reached <- struct{}{}
		<-g.Opened
		return value, opts, err
	}
}

// Async runs fn on another goroutine.
func Async[T any](fn func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- fn() }()
	return result
}

// Writes are the ways to tell the fleet that a key's row has changed.
var Writes = map[string]func(ctx context.Context, in *Instance, key string) error{
	"Delete": func(ctx context.Context, in *Instance, key string) error { return in.Delete(ctx, key) },
	"Set": func(ctx context.Context, in *Instance, key string) error {
		return in.Set(ctx, key, in.Fleet.DB.Row(key), Tagged(key))
	},
	"InvalidateTag": func(ctx context.Context, in *Instance, key string) error {
		return in.InvalidateTag(ctx, "another", TagOf(key))
	},
	"Clear": func(ctx context.Context, in *Instance, _ string) error { return in.Clear(ctx) },
}

// EachWrite runs a test for each of the writes, as a function that changes a row and tells the fleet.
func EachWrite(t *testing.T, test func(t *testing.T, write func(in *Instance, key, value string) error)) {
	t.Parallel()
	for name, tell := range Writes {
		t.Run(name, func(t *testing.T) {
			test(t, func(in *Instance, key, value string) error {
				in.Fleet.DB.Put(key, value)
				return tell(bg, in, key)
			})
		})
	}
}
