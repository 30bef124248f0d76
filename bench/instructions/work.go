package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/defter/defter"
)

const (
	held   = 4096    // entries in the cache
	coming = 1 << 19 // keys that are new to it, more than a run inserts
)

// A work is one kind of call. Prepare returns a function that makes the i'th.
type work struct {
	name, what string
	prepare    func() func(i int)
}

func (w work) run(calls int) {
	call := w.prepare()
	for i := range calls {
		call(i)
	}
}

var works = []work{
	{"hit-int", "Get, with an integer key", func() func(int) { return hits(integers(held), 0) }},
	{"hit", "Get, with a string key", func() func(int) { return hits(texts(held), 0) }},
	{"hit-ttl", "the same, with a TTL", func() func(int) { return hits(texts(held), time.Hour) }},
	{"hit-load", "the same, by GetOrLoad", loadingHits},
	{"overwrite", "Set of a key that is present, with a TTL", func() func(int) { return sets(texts(held)) }},
	{"insert", "Set of a new key, which evicts one", func() func(int) { return sets(texts(coming)) }},
}

func integers(n int) []uint64 {
	keys := make([]uint64, n)
	for i := range keys {
		keys[i] = uint64(i)
	}
	return keys
}

// texts have 25 bytes.
func texts(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("product:%017d", i)
	}
	return keys
}

// filled returns a full cache, in which each key is its own value.
func filled[K comparable](keys []K, ttl time.Duration) *defter.Cache[K, K] {
	c, err := defter.New(defter.Config[K, K]{MaxEntries: held, TTL: ttl})
	check(err)
	for _, key := range keys[:held] {
		check(c.Set(key, key))
	}
	return c
}

func hits[K comparable](keys []K, ttl time.Duration) func(int) {
	c := filled(keys, ttl)
	return func(i int) {
		if value, _ := c.Get(keys[i%held]); value != keys[i%held] {
			log.Fatal("a key was lost")
		}
	}
}

func loadingHits() func(int) {
	keys := texts(held)
	c, ctx := filled(keys, time.Hour), context.Background()
	load := func(context.Context, string) (string, error) { return "", defter.ErrNotFound }
	return func(i int) {
		if value, _ := c.GetOrLoad(ctx, keys[i%held], load); value != keys[i%held] {
			log.Fatal("a key was lost")
		}
	}
}

// sets writes a value other than the one that a key has.
func sets(keys []string) func(int) {
	c := filled(keys, time.Hour)
	return func(i int) { check(c.Set(keys[(held+i)%len(keys)], keys[(i+i/held+1)%held])) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
