package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/defter/defter"
)

const maxBytes = 1 << 20

// A shop looks prices up, and is told when one has changed in the database.
type shop interface {
	price(ctx context.Context, id int) (price, error)
	changed(id int)
}

// A design is one way to build a shop whose prices may be reused for ttl.
type design struct {
	name string
	open func(db *database, ttl time.Duration) (shop, error)
}

var designs = []design{
	{"no cache", openDirect},
	{"plain map", openMap},
	{"defter", openCached},
}

// cachedShop is all that it takes to use defter.
type cachedShop struct {
	db    *database
	cache *defter.Cache[int, price]
}

func openCached(db *database, ttl time.Duration) (shop, error) {
	cache, err := defter.New(defter.Config[int, price]{
		MaxBytes:    maxBytes,
		TTL:         ttl,
		NegativeTTL: ttl,
		Jitter:      0.1,
	})
	return cachedShop{db, cache}, err
}

func (s cachedShop) price(ctx context.Context, id int) (price, error) {
	return s.cache.GetOrLoad(ctx, id, s.db.query)
}

func (s cachedShop) changed(id int) { s.cache.Delete(id) }

// directShop asks the database every time.
type directShop struct{ db *database }

func openDirect(db *database, _ time.Duration) (shop, error) { return directShop{db}, nil }

func (s directShop) price(ctx context.Context, id int) (price, error) { return s.db.query(ctx, id) }

func (directShop) changed(int) {}

// mapShop is the cache that everyone writes first: look in a map, else query and store.
// It has no data race, yet it can keep an outdated price.
type mapShop struct {
	db  *database
	ttl time.Duration

	mu      sync.RWMutex
	answers map[int]answer // guarded by mu
}

type answer struct {
	price   price
	found   bool
	expires time.Time
}

func openMap(db *database, ttl time.Duration) (shop, error) {
	return &mapShop{db: db, ttl: ttl, answers: map[int]answer{}}, nil
}

func (s *mapShop) price(ctx context.Context, id int) (price, error) {
	s.mu.RLock()
	a := s.answers[id]
	s.mu.RUnlock()
	if time.Now().After(a.expires) {
		p, err := s.db.query(ctx, id)
		if err != nil && !errors.Is(err, defter.ErrNotFound) {
			return 0, err
		}
		a = answer{p, err == nil, time.Now().Add(s.ttl)}
		s.mu.Lock()
		s.answers[id] = a
		s.mu.Unlock()
	}
	if !a.found {
		return 0, defter.ErrNotFound
	}
	return a.price, nil
}

func (s *mapShop) changed(id int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.answers, id)
}
