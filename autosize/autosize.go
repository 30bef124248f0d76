// Package autosize shares one memory budget among caches. It moves memory to those whose forecasts gain
// most from it, and can follow GOMEMLIMIT. See docs/sizing.md.
package autosize

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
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

	plans atomic.Uint64 // how many have been made; changes under mu

	// mu guards the rest, and the members' weights. It is never held during a call to a cache.
	mu      sync.Mutex
	members []*member
	byCache map[Member]*member
	weight  float64 // of all members
	added   float64 // the weight that has joined since the last round of trades
	spare   int64   // what the last plan kept back for caches to come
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
	p := &Pool{closed: make(chan struct{}), byCache: map[Member]*member{}, budget: cfg.MaxBytes}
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
// If the caches hold more that cannot be evicted than the budget allows, Add returns defter.ErrFull.
//
// A cache leaves the pool, with the cap that it then has, when remove is called or the cache is closed.
func (p *Pool) Add(cache Member) (remove func(), err error) {
	if cache == nil || cache.MaxBytes() == 0 {
		return nil, errors.New("autosize: Add needs a cache that was made with MaxBytes")
	}
	m := newMember(cache)
	placed, err := p.join(m)
	if err != nil {
		return nil, err
	}
	reached := m.apply()
	if m.left.Load() {
		return nil, fmt.Errorf("autosize: the cache is closed: %w", defter.ErrClosed)
	}
	fits := placed && reached
	if !fits {
		fits = p.setCaps()
	}
	if !fits {
		m.left.Store(true)
		m.setCap(m.asked)
		p.setCaps()
		return nil, fmt.Errorf("autosize: the caches cannot shrink to %d bytes: %w", p.currentBudget(), defter.ErrFull)
	}
	return func() { m.left.Store(true) }, nil
}

// join makes m a member. It reports whether the spare room had its share, so that no other cap need change.
func (p *Pool) join(m *member) (placed bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed() {
		return false, fmt.Errorf("autosize: the pool is closed: %w", defter.ErrClosed)
	}
	if old := p.byCache[m.cache]; old != nil && !old.left.Load() {
		return false, errors.New("autosize: the cache is in the pool already")
	}
	p.members = append(p.members, m)
	p.byCache[m.cache] = m
	p.weight += m.weight
	p.added += m.weight
	if p.heap != nil {
		p.budget = p.heap.adopt(m.last.Bytes)
	}
	share := max(1, portion(p.budget, m.weight, p.weight))
	if share > p.spare {
		return false, nil
	}
	p.spare -= share
	m.target.Store(share)
	return true, nil
}

func (p *Pool) currentBudget() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.budget
}

func (p *Pool) currentMembers() []*member {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pruneLocked()
	return slices.Clone(p.members)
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
	var offers []offer
	for _, m := range p.currentMembers() {
		o, ok := m.appraise()
		if ok {
			offers = append(offers, o)
		}
	}
	p.mu.Lock()
	trade(offers)
	p.added = 0
	p.mu.Unlock()
	p.setCaps()
}

func (p *Pool) watch() {
	members := p.currentMembers()
	cached, now := bytesOf(members), readMemory()
	p.mu.Lock()
	before := p.budget
	p.budget = p.heap.observe(now, cached)
	changed := p.budget != before
	p.mu.Unlock()
	if !changed {
		return
	}

	p.setCaps()
	evicted := max(0, cached-bytesOf(members))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.heap.discount(evicted)
}

func bytesOf(members []*member) (bytes int64) {
	for _, m := range members {
		bytes += m.cache.Stats().Bytes
	}
	return bytes
}
