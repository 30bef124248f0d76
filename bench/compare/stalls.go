package main

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/bench/internal/contender"
)

// An upheaval removes a great many entries at once. Its name is a value of -workloads.
type upheaval struct {
	name    string
	measure func(entries int) (figures, error)
}

var upheavals = []upheaval{
	{"clear", duringClear},
	{"invalidate-tag", duringInvalidateTag},
	{"expiry", duringExpiry},
	{"large-set", duringLargeSet},
}

const (
	probeKeys    = 4096 // enough to reach every shard
	capPerEntry  = 10   // the MaxBytes of large-set, for each entry of the other upheavals
	sweepTimeout = 2 * time.Minute
)

func (c *comparison) stalls() error {
	var rs results
	entries := c.entries / 4
	for _, u := range upheavals {
		if !c.workloads.has(u.name) {
			continue
		}
		measured, err := c.interleave(turn{Measure: u.name, Entries: entries}, []contender.Contender{contender.Defter}, 1)
		if err != nil {
			return fmt.Errorf("%s: %w", u.name, err)
		}
		for _, r := range measured {
			rs = append(rs, result{contender.Contender{Name: u.name}, r.samples})
		}
	}
	c.heading("Stalls while many entries leave")
	c.paragraph(`One goroutine keeps setting %d keys while a cache of %s uint64 pairs loses them to Clear, InvalidateTag or a shared
deadline. In large-set, one Set takes half of a full cache of %d MB. The collector is off. The last column is the machine's
part: the slowest Set just before, beside a goroutine that only computes.`,
		probeKeys, decimal(entries), entries*capPerEntry/million)
	c.table(rs.table(column{"Entries removed", "removed", "%.0f"}, column{"Took, ms", "took", "%.0f"},
		column{"Sets over 1 ms", "slow", "%.0f"}, column{"Slowest Set, ms", "slowest", "%.2f"}, column{"Slowest before, ms", "floor", "%.2f"}))
	return nil
}

type pairCache = defter.Cache[uint64, uint64]

func filled(entries int, opts defter.Options) (*pairCache, error) {
	debug.SetGCPercent(-1)
	cache, err := defter.New(defter.Config[uint64, uint64]{MaxEntries: defter.Unlimited, TTL: time.Hour})
	if err != nil {
		return nil, err
	}
	defer runtime.GC()
	return cache, setAll(cache, entries, opts)
}

func setAll(cache *pairCache, entries int, opts defter.Options) error {
	for key := range uint64(entries) {
		if err := cache.SetWith(key, key, opts); err != nil {
			return err
		}
	}
	return nil
}

func duringClear(entries int) (figures, error) {
	cache, err := filled(entries, defter.Options{})
	if err != nil {
		return nil, err
	}
	return probe(cache, time.Now(), func() error { cache.Clear(); return nil })
}

func duringInvalidateTag(entries int) (figures, error) {
	cache, err := filled(entries, defter.Options{Tags: []string{"all"}})
	if err != nil {
		return nil, err
	}
	return probe(cache, time.Now(), func() error { cache.InvalidateTag("all"); return nil })
}

func duringExpiry(entries int) (figures, error) {
	// The deadline must come after the last Set. Filling shows how far off that is, since
	// overwriting takes less.
	start := time.Now()
	cache, err := filled(entries, defter.Options{})
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(time.Since(start) + 4*floorTime)
	if err := setAll(cache, entries, defter.Options{ExpiresAt: deadline}); err != nil {
		return nil, err
	}
	if time.Until(deadline) < 2*floorTime {
		return nil, errors.New("the deadline came before the cache was ready; the machine is too busy")
	}
	return probe(cache, deadline, func() error {
		for cache.Len() > probeKeys {
			if time.Since(deadline) > sweepTimeout {
				return fmt.Errorf("entries are still held %v after their deadline", sweepTimeout)
			}
			time.Sleep(10 * time.Millisecond)
		}
		return nil
	})
}

func duringLargeSet(entries int) (figures, error) {
	debug.SetGCPercent(-1)
	limit := entries * capPerEntry
	cache, err := defter.New(defter.Config[uint64, []byte]{MaxBytes: int64(limit)})
	if err != nil {
		return nil, err
	}
	key := uint64(0)
	for ; key%1024 != 0 || cache.Stats().Evictions == 0; key++ {
		if err := cache.Set(key, nil); err != nil {
			return nil, err
		}
	}
	large := make([]byte, limit/2)
	runtime.GC()
	return probe(cache, time.Now(), func() error { return cache.Set(key, large) })
}

// floorTime is how long Sets are timed before an upheaval.
const floorTime = 200 * time.Millisecond

// probe times Sets while remove runs, which is not before start.
func probe[V any](cache *defter.Cache[uint64, V], start time.Time, remove func() error) (figures, error) {
	// A key that is first set during remove would hide the removal of another.
	for n := range uint64(probeKeys) {
		if err := setProbeKey(cache, n); err != nil {
			return nil, err
		}
	}
	floor, err := timeSets(cache, func() error {
		for end := time.Now().Add(floorTime); time.Now().Before(end); {
			continue // keeps a core busy, as remove will
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	held := cache.Len()
	time.Sleep(time.Until(start))
	result, err := timeSets(cache, remove)
	result["floor"], result["removed"] = floor["slowest"], float64(held-cache.Len())
	return result, err
}

func setProbeKey[V any](cache *defter.Cache[uint64, V], n uint64) error {
	var zero V
	return cache.Set(^(n % probeKeys), zero)
}

// timeSets sets keys on another goroutine, from before work begins until it has ended.
func timeSets[V any](cache *defter.Cache[uint64, V], work func() error) (figures, error) {
	var (
		setter     sync.WaitGroup
		stop       atomic.Bool
		sets, slow uint64
		slowest    time.Duration
		refusal    error
	)
	running := make(chan struct{})
	setter.Go(func() {
		close(running)
		for ; refusal == nil && !stop.Load(); sets++ {
			start := time.Now()
			refusal = setProbeKey(cache, sets)
			took := time.Since(start)
			slowest = max(slowest, took)
			if took > time.Millisecond {
				slow++
			}
		}
	})
	<-running
	start := time.Now()
	err := work()
	took := time.Since(start)
	stop.Store(true)
	setter.Wait()
	return figures{"took": milliseconds(took), "slow": float64(slow), "slowest": milliseconds(slowest)}, errors.Join(err, refusal)
}
