package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter"
)

const (
	products    = 10_000 // their ids run from 0
	connections = 64
	queryTime   = 2 * time.Millisecond
)

// price is in cents.
type price int64

// database stands in for a real one: every query holds a connection for a while.
type database struct {
	prices  [products]atomic.Int64
	pool    chan struct{}
	queries atomic.Int64

	mu    sync.Mutex
	stall func() // guarded by mu
}

func newDatabase() *database {
	db := &database{pool: make(chan struct{}, connections)}
	for id := range db.prices {
		db.prices[id].Store(int64(id%100*100 + 99))
	}
	return db
}

// query reads the row first and is slow afterwards, as when an answer crosses a network.
// The row may therefore have changed by the time it returns.
func (db *database) query(_ context.Context, id int) (price, error) {
	db.pool <- struct{}{}
	defer func() { <-db.pool }()
	db.queries.Add(1)
	if id >= products {
		db.answer()
		return 0, fmt.Errorf("product %d: %w", id, defter.ErrNotFound)
	}
	p := db.prices[id].Load()
	db.answer()
	return price(p), nil
}

func (db *database) answer() {
	db.mu.Lock()
	stall := db.stall
	db.stall = nil
	db.mu.Unlock()
	if stall != nil {
		stall()
	}
	time.Sleep(queryTime)
}

// stallNext has the next query call stall between reading its row and answering.
func (db *database) stallNext(stall func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.stall = stall
}

// raise adds a cent to a price, and returns the new one.
func (db *database) raise(id int) price { return price(db.prices[id].Add(1)) }
