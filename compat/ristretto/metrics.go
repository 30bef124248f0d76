package ristretto

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter"
)

// Metrics are a cache's counts since it was made or cleared. A nil Metrics reads as zero.
type Metrics struct {
	stats   func() defter.Stats
	updates atomic.Uint64
	drops   atomic.Uint64

	mu                       sync.Mutex // guards the fields below
	keysRemoved, costRemoved uint64
	keysAdded                uint64 // the highest reading so far
	cleared                  counts // the totals at the last Clear
	lives                    *HistogramData
}

type counts [kinds]uint64

// The kinds of count.
const (
	hits = iota
	misses
	keysAdded
	keysUpdated
	keysEvicted
	costAdded
	costEvicted
	setsDropped
	setsRejected
	kinds
)

func (m *Metrics) countRemoval(cause defter.Cause, cost int64, age time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.keysRemoved++
	m.costRemoved += uint64(cost)
	if cause != defter.Deleted {
		m.livesLocked().Update(int64(age / time.Second))
	}
}

func (m *Metrics) countDrop() {
	if m != nil {
		m.drops.Add(1)
	}
}

func (m *Metrics) livesLocked() *HistogramData {
	if m.lives == nil {
		m.lives = newLives()
	}
	return m.lives
}

// totalsLocked spares Set all counting: whatever was added is either held or removed. That misses a value
// on its way out, so it keeps the count of keys from falling.
func (m *Metrics) totalsLocked() counts {
	var stats defter.Stats
	if m.stats != nil {
		stats = m.stats()
	}
	m.keysAdded = max(m.keysAdded, m.keysRemoved+uint64(stats.Entries))
	return counts{
		hits: stats.Hits, misses: stats.Misses, setsDropped: m.drops.Load(), setsRejected: stats.Rejections,
		keysAdded: m.keysAdded, keysUpdated: m.updates.Load(), keysEvicted: m.keysRemoved,
		costAdded: m.costRemoved + uint64(stats.Weight), costEvicted: m.costRemoved,
	}
}

func (m *Metrics) read() (c counts) {
	if m == nil {
		return c
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for kind, total := range m.totalsLocked() {
		c[kind] = total - min(total, m.cleared[kind]) // costAdded can fall
	}
	return c
}

// Hits counts the calls of Get that found a value.
func (m *Metrics) Hits() uint64 { return m.read()[hits] }

// Misses counts those that did not.
func (m *Metrics) Misses() uint64 { return m.read()[misses] }

// KeysAdded counts the values that were stored under a key that had none.
func (m *Metrics) KeysAdded() uint64 { return m.read()[keysAdded] }

// KeysUpdated counts the values that replaced another.
func (m *Metrics) KeysUpdated() uint64 { return m.read()[keysUpdated] }

// KeysEvicted counts the values that were evicted or deleted, or that expired.
func (m *Metrics) KeysEvicted() uint64 { return m.read()[keysEvicted] }

// CostAdded sums the costs of KeysAdded, and what updates have changed in them.
func (m *Metrics) CostAdded() uint64 { return m.read()[costAdded] }

// CostEvicted sums the costs of KeysEvicted.
func (m *Metrics) CostEvicted() uint64 { return m.read()[costEvicted] }

// SetsRejected counts the values that cost more than MaxCost.
func (m *Metrics) SetsRejected() uint64 { return m.read()[setsRejected] }

// SetsDropped counts the values that Set refused because the callbacks were too far behind.
func (m *Metrics) SetsDropped() uint64 { return m.read()[setsDropped] }

// GetsDropped is 0, since reads have no buffer to overflow.
func (m *Metrics) GetsDropped() uint64 { return 0 }

// GetsKept is the sum of Hits and Misses.
func (m *Metrics) GetsKept() uint64 { return m.read().gets() }

// Ratio is the share of Hits in that sum, or 0 before the first Get.
func (m *Metrics) Ratio() float64 { return m.read().ratio() }

func (c counts) gets() uint64 { return c[hits] + c[misses] }

func (c counts) ratio() float64 { return float64(c[hits]) / float64(max(c.gets(), 1)) }

// LifeExpectancySeconds returns how long after their last Set values were evicted or expired. It is a copy, or
// nil for a nil Metrics.
func (m *Metrics) LifeExpectancySeconds() *HistogramData {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.livesLocked().Copy()
}

// Clear starts every count again from zero.
func (m *Metrics) Clear() {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cleared, m.lives = m.totalsLocked(), nil
}

// String lists the counts on one line, as the original does. It is empty for a nil Metrics.
func (m *Metrics) String() string {
	if m == nil {
		return ""
	}
	c := m.read()
	return fmt.Sprintf("hit: %d miss: %d keys-added: %d keys-updated: %d keys-evicted: %d cost-added: %d cost-evicted: %d "+
		"sets-dropped: %d sets-rejected: %d gets-dropped: 0 gets-kept: %[10]d gets-total: %[10]d hit-ratio: %.2f",
		c[hits], c[misses], c[keysAdded], c[keysUpdated], c[keysEvicted], c[costAdded], c[costEvicted],
		c[setsDropped], c[setsRejected], c.gets(), c.ratio())
}
