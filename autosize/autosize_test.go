package autosize_test

import (
	"log/slog"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/autosize"
	"github.com/defter/defter/internal/race"
)

const (
	mib   = 1 << 20
	entry = 16 << 10
)

type config = defter.Config[int, []byte]

// A cache has entries that claim 16 KiB each, and checks its pool's budget at each change of its cap.
type cache struct {
	*defter.Cache[int, []byte]
	pool   *pool
	remove func()
	next   func() int // its traffic, or nil
}

func (c *cache) SetMaxBytes(n int64) error {
	before := c.MaxBytes()
	err := c.Cache.SetMaxBytes(n)
	if c.remove != nil && n > before {
		assert.LessOrEqual(c.pool.t, c.pool.total(), c.pool.budget)
	}
	return err
}

func (c *cache) mib() float64 { return float64(c.MaxBytes()) / mib }

type pool struct {
	*autosize.Pool
	t      *testing.T
	budget int64

	mu     sync.Mutex // for the pool's goroutine to read caches
	caches []*cache
}

// inPool runs a test on synctest's clock, with a pool of 32 MiB.
func inPool(t *testing.T, test func(t *testing.T, p *pool)) {
	synctest.Test(t, func(t *testing.T) {
		p, err := autosize.New(autosize.Config{MaxBytes: 32 * mib})
		require.NoError(t, err)
		defer p.Close() //nolint:errcheck // it is always nil
		test(t, &pool{Pool: p, t: t, budget: 32 * mib})
	})
}

func (p *pool) newCache(cfg config) *cache {
	cfg.Size = func(int, []byte) int64 { return entry }
	c, err := defter.New(cfg)
	require.NoError(p.t, err)
	return &cache{Cache: c, pool: p}
}

func (p *pool) add(cfg config, next func() int) *cache {
	c := p.newCache(cfg)
	remove, err := p.Add(c)
	require.NoError(p.t, err)
	c.remove, c.next = remove, next
	p.keep(append(p.caches, c)...)
	require.LessOrEqual(p.t, p.total(), p.budget)
	return c
}

func (p *pool) keep(caches ...*cache) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.caches = caches
}

func (p *pool) total() (bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.caches {
		bytes += c.MaxBytes()
	}
	return bytes
}

// run gives each cache 2,000 lookups a second.
func (p *pool) run(seconds int) {
	for range seconds {
		for _, c := range p.caches {
			for i := 0; i < 2000 && c.next != nil; i++ {
				key := c.next()
				if _, ok := c.Get(key); !ok {
					_ = c.Set(key, nil)
				}
			}
		}
		time.Sleep(time.Second)
		synctest.Wait()
	}
}

func workingSet(mibs int) func() int {
	random := rand.New(rand.NewPCG(1, 2))
	return func() int { return random.IntN(mibs * mib / entry) }
}

func loop(mibs int) func() int {
	next := scan()
	return func() int { return -next() % (mibs * mib / entry) }
}

func scan() func() int {
	key := 0
	return func() int {
		key--
		return key
	}
}

var half = config{MaxBytes: 16 * mib, Forecast: true}

func TestMemoryGoesWhereItGainsAndComesBack(t *testing.T) {
	race.Skip(t)
	inPool(t, func(t *testing.T, p *pool) {
		a, b := p.add(half, workingSet(28)), p.add(half, scan())
		p.run(15)
		assert.InDelta(t, 28, a.mib(), 0.01)
		assert.InDelta(t, 4, b.mib(), 0.01, "a quarter of its share")

		a.next, b.next = scan(), workingSet(28)
		p.run(60)
		assert.Greater(t, b.mib(), 24.0)
	})
}

func TestALoopGetsRoomThoughALittleWouldNotHelp(t *testing.T) {
	race.Skip(t)
	inPool(t, func(t *testing.T, p *pool) {
		a := p.add(config{MaxBytes: 8 * mib, Policy: defter.LRU, Forecast: true}, loop(19))
		p.add(config{MaxBytes: 24 * mib, Forecast: true}, scan())
		p.run(30)
		assert.Greater(t, a.mib(), 19.5)
	})
}

func TestSteadyTrafficGivesSteadyCaps(t *testing.T) {
	race.Skip(t)
	for name, traffic := range map[string][2]func() int{
		"equals":   {workingSet(28), workingSet(28)},
		"unequals": {workingSet(8), workingSet(60)},
		"scans":    {scan(), scan()},
	} {
		t.Run(name, func(t *testing.T) {
			inPool(t, func(t *testing.T, p *pool) {
				a := p.add(half, traffic[0])
				p.add(half, traffic[1])
				p.run(25)
				settled := a.MaxBytes()
				for range 20 {
					p.run(1)
					require.Equal(t, settled, a.MaxBytes())
				}
			})
		})
	}
}

func TestACacheWithoutAForecastKeepsItsShare(t *testing.T) {
	inPool(t, func(t *testing.T, p *pool) {
		plain := p.add(config{MaxBytes: 8 * mib}, scan())
		uncounted := p.add(config{MaxBytes: 8 * mib, Forecast: true, DisableStats: true}, scan())
		taker := p.add(config{MaxBytes: 8 * mib, Forecast: true}, workingSet(28))
		giver := p.add(config{MaxBytes: 8 * mib, Forecast: true}, scan())
		p.run(15)
		assert.InDeltaSlice(t, []float64{8, 8, 14, 2}, []float64{plain.mib(), uncounted.mib(), taker.mib(), giver.mib()}, 0.01)

		// What the taker won goes back to the giver, and its own share to all.
		taker.remove()
		p.keep(plain, uncounted, giver)
		p.run(1)
		assert.InDeltaSlice(t, []float64{32. / 3, 14, 32. / 3}, []float64{plain.mib(), taker.mib(), giver.mib()}, 0.01)
	})
}

func TestAClosedCacheLeaves(t *testing.T) {
	inPool(t, func(t *testing.T, p *pool) {
		a, b := p.add(half, nil), p.add(half, nil)
		require.NoError(t, b.Close())
		p.keep(a)
		p.run(2)
		assert.EqualValues(t, 32*mib, a.MaxBytes())
	})
}

func TestPinnedEntriesKeepTheirRoom(t *testing.T) {
	pin := func(c *cache, mibs int) {
		for key := range mibs * mib / entry {
			require.NoError(c.pool.t, c.SetWith(key, nil, defter.Options{Pinned: true}))
		}
	}
	inPool(t, func(t *testing.T, p *pool) {
		a := p.add(half, nil)
		pin(a, 20)
		b := p.add(half, nil)
		assert.InDelta(t, 21, a.mib(), 1)
		assert.Equal(t, p.budget, p.total())

		c := p.newCache(half)
		pin(c, 14)
		_, err := p.Add(c)
		assert.ErrorIs(t, err, defter.ErrFull)
		assert.Equal(t, half.MaxBytes, c.MaxBytes())
		assert.Equal(t, p.budget, p.total())

		a.Clear()
		p.run(1)
		assert.Equal(t, a.MaxBytes(), b.MaxBytes())
	})
}

func TestOnRemoveMayPanicOrLeave(t *testing.T) {
	var logged strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	inPool(t, func(t *testing.T, p *pool) {
		var a *cache
		cfg, armed := half, false
		cfg.OnRemove = func(int, []byte, defter.Cause) {
			if armed {
				armed = false
				a.remove()
				panic("in a callback")
			}
		}
		a = p.add(cfg, scan())
		p.run(1)
		armed = true
		p.add(half, nil)
		assert.Equal(t, half.MaxBytes, a.MaxBytes())
	})
	assert.Contains(t, logged.String(), "in a callback")
}

func TestCloseLeavesTheCaps(t *testing.T) {
	inPool(t, func(t *testing.T, p *pool) {
		a := p.add(half, workingSet(28))
		p.add(half, scan())
		require.NoError(t, p.Close())
		p.run(5)
		assert.Equal(t, half.MaxBytes, a.MaxBytes())
		_, err := p.Add(p.newCache(half))
		assert.ErrorIs(t, err, defter.ErrClosed)
	})
}

func TestErrorsNameTheirCause(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	_, err := autosize.New(autosize.Config{})
	assert.ErrorContains(t, err, "neither MaxBytes nor GOMEMLIMIT")
	_, err = autosize.New(autosize.Config{MaxBytes: -1})
	assert.ErrorContains(t, err, "MaxBytes is -1")

	inPool(t, func(t *testing.T, p *pool) {
		closed := p.newCache(half)
		require.NoError(t, closed.Close())
		for want, c := range map[string]autosize.Member{
			"needs a cache":   nil,
			"with MaxBytes":   p.newCache(config{MaxEntries: 10}),
			"already":         p.add(half, nil),
			"cache is closed": closed,
		} {
			_, err := p.Add(c)
			assert.ErrorContains(t, err, want)
		}
	})
}
