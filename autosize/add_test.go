package autosize_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

// A counted is an empty member that counts the calls made to it.
type counted struct {
	maxBytes     atomic.Int64
	least        int64 // the lowest cap that it accepts
	calls, total *atomic.Int64
}

func (c *counted) MaxBytes() int64 {
	c.calls.Add(1)
	return c.maxBytes.Load()
}

func (c *counted) SetMaxBytes(n int64) error {
	c.calls.Add(1)
	if n < c.least {
		return defter.ErrFull
	}
	c.total.Add(n - c.maxBytes.Swap(n))
	return nil
}

func (*counted) Stats() defter.Stats         { return defter.Stats{} }
func (*counted) Forecast() []defter.Estimate { return nil }

func TestWorkIsLinearInTheNumberOfAdds(t *testing.T) {
	const caches = 2048
	for _, adders := range []int{1, 8} {
		inPool(t, func(t *testing.T, p *pool) {
			var calls, total atomic.Int64
			members := make([]counted, caches)
			var wg sync.WaitGroup
			for adder := range adders {
				wg.Go(func() {
					for i := adder; i < caches; i += adders {
						c := &members[i]
						c.calls, c.total = &calls, &total
						_ = c.SetMaxBytes(mib)
						_, err := p.Add(c)
						assert.NoError(t, err)
						if adders == 1 {
							assert.LessOrEqual(t, total.Load(), p.budget)
						}
					}
				})
			}
			wg.Wait()
			t.Logf("%d adders: %d calls for each Add", adders, calls.Load()/caches)
			assert.Less(t, calls.Load(), int64(200*caches))
			assert.LessOrEqual(t, total.Load(), p.budget)

			p.run(1)
			for i := range members {
				require.Equal(t, p.budget/caches, members[i].MaxBytes())
			}
		})
	}
}

func TestSpareRoomGivesWayToPinnedEntries(t *testing.T) {
	inPool(t, func(t *testing.T, p *pool) {
		var calls, total atomic.Int64
		for range 123 { // more than 15/16 of the budget
			c := &counted{least: p.budget / 128, calls: &calls, total: &total}
			require.NoError(t, c.SetMaxBytes(c.least))
			_, err := p.Add(c)
			require.NoError(t, err)
			require.LessOrEqual(t, total.Load(), p.budget)
		}
	})
}

// onFirstRemoval returns a config whose OnRemove calls fn, once it is armed.
func onFirstRemoval(armed *atomic.Bool, fn func()) config {
	cfg := half
	cfg.OnRemove = func(int, []byte, defter.Cause) {
		if armed.CompareAndSwap(true, false) {
			fn()
		}
	}
	return cfg
}

func TestOnRemoveMayAdd(t *testing.T) {
	inPool(t, func(t *testing.T, p *pool) {
		var armed atomic.Bool
		var inner *cache
		a := p.add(onFirstRemoval(&armed, func() { inner = p.add(config{MaxBytes: 32 * mib}, nil) }), scan())
		p.run(1)
		armed.Store(true)
		outer := p.add(half, nil)
		assert.Equal(t, []float64{8, 8, 16}, []float64{a.mib(), outer.mib(), inner.mib()})
	})
}

func TestAddDoesNotWaitForAnotherGoroutinesOnRemove(t *testing.T) {
	inPool(t, func(t *testing.T, p *pool) {
		var armed atomic.Bool
		release := make(chan struct{})
		a := p.add(onFirstRemoval(&armed, func() { <-release }), scan())
		p.run(1)
		armed.Store(true)
		b := p.newCache(half)
		go func() {
			_, err := p.Add(b)
			assert.NoError(t, err)
		}()
		synctest.Wait()
		c := p.add(config{MaxBytes: 32 * mib}, nil)
		close(release)
		synctest.Wait()
		assert.Equal(t, []float64{8, 8, 16}, []float64{a.mib(), b.mib(), c.mib()})
	})
}
