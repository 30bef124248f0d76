package main

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/defter/defter"
)

// A trial is one scenario played against one shop, with a database of its own.
type trial struct {
	db   *database
	shop shop
	ttl  time.Duration

	queries   int64
	latencies []time.Duration // sorted
	heap      int64           // bytes that the shop keeps alive at the end
	verdict   string

	mu  sync.Mutex
	err error // the last failed lookup; guarded by mu
}

func runTrial(s scenario, d design) (*trial, error) {
	t := &trial{db: newDatabase(), ttl: s.ttl}
	var err error
	if t.shop, err = d.open(t.db, s.ttl); err != nil {
		return nil, err
	}
	s.play(t)

	// What the collector frees once the shop is dropped is the shop's, and nobody else's.
	with := liveHeap()
	t.shop = nil
	t.heap = max(0, with-liveHeap())
	return t, t.err
}

// lookUp shares the ids among readers that start together. It returns each price and its latency.
func (t *trial) lookUp(ids []int, readers int) ([]price, []time.Duration) {
	prices := make([]price, len(ids))
	latencies := make([]time.Duration, len(ids))
	start := make(chan struct{})
	var wg sync.WaitGroup
	for first := range readers {
		wg.Go(func() {
			<-start
			for i := first; i < len(ids); i += readers {
				began := time.Now()
				p, err := t.shop.price(context.Background(), ids[i])
				prices[i], latencies[i] = p, time.Since(began)
				if err != nil && !errors.Is(err, defter.ErrNotFound) {
					t.mu.Lock()
					t.err = err
					t.mu.Unlock()
				}
			}
		})
	}
	close(start)
	wg.Wait()
	return prices, latencies
}

// measure is lookUp for the lookups that count toward the trial's figures.
func (t *trial) measure(ids []int, readers int) []price {
	before := t.db.queries.Load()
	prices, latencies := t.lookUp(ids, readers)
	t.queries += t.db.queries.Load() - before
	t.latencies = append(t.latencies, latencies...)
	slices.Sort(t.latencies)
	return prices
}

func (t *trial) percentile(p int) time.Duration { return t.latencies[(len(t.latencies)-1)*p/100] }

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // a sync.Pool empties over two cycles
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
