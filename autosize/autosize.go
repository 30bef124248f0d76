// Package autosize shares one memory budget among caches. It moves memory to those whose forecasts gain
// most from it, and can follow GOMEMLIMIT. See docs/sizing.md.
package autosize

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/defter/defter"
)

// Config describes a pool.
type Config struct {
	// MaxBytes is shared by the pool's caches. With 0 it is whatever GOMEMLIMIT leaves room for; a process
	// should have only one such pool.
	MaxBytes int64
}

// A Member is a *defter.Cache of any key and value type.
type Member interface {
	MaxBytes() int64
	SetMaxBytes(n int64) error
	Stats() defter.Stats
	Forecast() []defter.Estimate
}

// A Pool sets the byte caps of its caches, so that they add up to its budget. It is safe for concurrent use.
type Pool struct {
	closed chan struct{}
	close  func()

	turn    sync.Mutex // held while caps change; guards the rest, and the members' fields
	members []*member
	budget  int64
	heap    *heap // nil unless the pool follows GOMEMLIMIT
}

const (
	tradeEvery = time.Second
	// Near its limit the collector runs back to back, so a pool must learn of that soon.
	watchEvery = 50 * time.Millisecond
)

// New starts a pool, which runs until Close.
func New(cfg Config) (*Pool, error) {
	if cfg.MaxBytes < 0 {
		return nil, fmt.Errorf("autosize: MaxBytes is %d; it must not be negative", cfg.MaxBytes)
	}
	p := &Pool{closed: make(chan struct{}), budget: cfg.MaxBytes}
	p.close = sync.OnceFunc(func() { close(p.closed) })
	if cfg.MaxBytes == 0 {
		now := readMemory()
		if !now.limited() {
			return nil, errors.New("autosize: neither MaxBytes nor GOMEMLIMIT is set; a pool needs one of them")
		}
		p.heap = newHeap(now)
		p.budget = p.heap.budget
	}
	go p.run()
	return p, nil
}

// Add gives the pool a cache that has MaxBytes. From then on the pool sets its cap. The budget is first
// shared in proportion to the caps that the caches came with. A cache without Config.Forecast keeps that
// share, and any other keeps at least a quarter of it.
//
// If the caches hold more that cannot be evicted than the budget allows, Add returns defter.ErrFull. It
// waits for any change of caps that is under way, so the OnRemove of a member must not call it.
//
// A cache leaves the pool, with the cap that it then has, when remove is called or the cache is closed.
func (p *Pool) Add(cache Member) (remove func(), err error) {
	if cache == nil || cache.MaxBytes() == 0 {
		return nil, errors.New("autosize: Add needs a cache that was made with MaxBytes")
	}
	p.turn.Lock()
	defer p.turn.Unlock()
	p.prune()
	switch {
	case p.isClosed():
		return nil, fmt.Errorf("autosize: the pool is closed: %w", defter.ErrClosed)
	case slices.ContainsFunc(p.members, func(m *member) bool { return m.cache == cache }):
		return nil, errors.New("autosize: the cache is in the pool already")
	}

	m := newMember(cache)
	m.setCap(m.asked)
	if m.left.Load() {
		return nil, fmt.Errorf("autosize: the cache is closed: %w", defter.ErrClosed)
	}
	p.members = append(p.members, m)
	if p.heap != nil {
		p.budget = p.heap.adopt(m.last.Bytes)
	}
	fits := p.setCaps()
	if !fits {
		m.setCap(m.asked)
		m.left.Store(true)
		p.setCaps()
		return nil, fmt.Errorf("autosize: the caches cannot shrink to %d bytes: %w", p.budget, defter.ErrFull)
	}
	return func() { m.left.Store(true) }, nil
}

// Close stops the pool, and leaves each cache with the cap that it has. Like remove, it does not wait for
// a change that is under way. It always returns nil.
func (p *Pool) Close() error {
	p.close()
	return nil
}

func (p *Pool) isClosed() bool {
	select {
	case <-p.closed:
		return true
	default:
		return false
	}
}

func (p *Pool) run() {
	trades := time.Tick(tradeEvery)
	var watches <-chan time.Time
	if p.heap != nil {
		watches = time.Tick(watchEvery)
	}
	for {
		select {
		case <-p.closed:
			return
		case <-trades:
			p.rebalance()
		case <-watches:
			p.watch()
		}
	}
}

func (p *Pool) rebalance() {
	p.turn.Lock()
	defer p.turn.Unlock()
	p.prune()
	trade(p.members)
	p.setCaps()
}

func (p *Pool) watch() {
	p.turn.Lock()
	defer p.turn.Unlock()
	p.prune()
	var cached int64
	for _, m := range p.members {
		cached += m.cache.Stats().Bytes
	}
	if budget := p.heap.observe(readMemory(), cached); budget != p.budget {
		p.budget = budget
		p.setCaps()
	}
}
