package bytecache

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// TestModel runs random commands against maps. The cache may differ from them only by entries that it has
// counted as evicted.
func TestModel(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		for i, cfg := range []Config{
			{MaxBytes: 64 << 10},
			{MaxBytes: 300 << 10, TTL: time.Minute, NegativeTTL: time.Minute},
			{MaxBytes: 4 * mebibyte, TTL: time.Minute},
			{MaxBytes: 1 << 30, Shards: 4, NegativeTTL: time.Minute},
		} {
			for _, hashMask := range []uint64{math.MaxUint64, 3<<32 | 3} {
				t.Run(fmt.Sprintf("%d bytes, hash %x", cfg.MaxBytes, hashMask), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						cfg.LoadTimeout = Forever
						m := newMachine(t, cfg, rand.New(rand.NewPCG(seed, uint64(i)^hashMask)))
						m.cache.hashMask = hashMask
						m.run(1500)
					})
				})
			}
		}
	})
}

const modelKeys = 120

type modelEntry struct {
	value    []byte
	deadline time.Time // zero: none
}

func (e modelEntry) live() bool { return e.deadline.IsZero() || time.Now().Before(e.deadline) }

// A pendingLoad is a GetOrLoadWith whose loader waits for its answer.
type pendingLoad struct {
	n          int
	superseded bool
	answer     chan loadResult
	result     chan loadResult
}

type loadResult struct {
	value []byte
	opts  Options
	err   error
}

type machine struct {
	*testing.T
	cfg     Config
	cache   *Cache
	random  *rand.Rand
	longest int // of the values of this phase

	entries   map[int]modelEntry
	negatives map[int]time.Time
	pending   []*pendingLoad
	lost      uint64 // entries found missing
}

func newMachine(t *testing.T, cfg Config, random *rand.Rand) *machine {
	return &machine{T: t, cfg: cfg, cache: newCache(t, cfg), random: random, entries: map[int]modelEntry{}, negatives: map[int]time.Time{}}
}

func (m *machine) run(steps int) {
	commands := []func(n int){m.set, m.set, m.set, m.set, m.get, m.get, m.delete, m.startLoad, m.finishLoad, m.sleep}
	defer func() {
		for _, p := range m.pending {
			close(p.answer)
		}
		synctest.Wait()
	}()
	for step := range steps {
		if step%150 == 0 {
			m.longest = [...]int{20, 300, 5000, 150_000}[m.random.IntN(4)]
			audit(m, m.cache)
		}
		if m.random.IntN(700) == 0 {
			m.clear()
		}
		n := m.random.IntN(modelKeys)
		if len(m.pending) > 0 && m.random.IntN(4) == 0 {
			n = m.pending[0].n
		}
		commands[m.random.IntN(len(commands))](n)
	}
	for n := range modelKeys {
		m.get(n)
	}
	if m.cfg.MaxBytes == 1<<30 {
		require.Zero(m, m.cache.Stats().Evictions)
	}
}

// key is empty for one number, and longer than a small chunk for others.
func (m *machine) key(n int) []byte {
	return bytes.Repeat(keyOf(n), [...]int{min(n, 1), 1, 1, 3, 700}[n%5])
}

func (m *machine) draw(n int) ([]byte, Options) {
	value := valueOf(n, m.random.IntN(1+m.random.IntN(m.longest)), m.random.Uint32())
	return value, [...]Options{
		{}, {}, {}, {TTL: time.Second}, {TTL: time.Hour}, {TTL: Forever}, {TTL: -1},
		{ExpiresAt: time.Now().Add(3 * time.Second), TTL: time.Hour},
	}[m.random.IntN(8)]
}

// written is what any write does to the key.
func (m *machine) written(n int) {
	delete(m.entries, n)
	delete(m.negatives, n)
	for _, p := range m.pending {
		p.superseded = p.superseded || p.n == n
	}
}

// store returns the error that Set should.
func (m *machine) store(n int, value []byte, opts Options) error {
	m.written(n)
	if int64(len(m.key(n))+len(value)) > m.cfg.MaxBytes/8*7 {
		return ErrTooLarge
	}
	e := modelEntry{value, opts.ExpiresAt}
	if opts.TTL == 0 {
		opts.TTL = m.cfg.TTL
	}
	if e.deadline.IsZero() && opts.TTL != 0 && opts.TTL != Forever {
		e.deadline = time.Now().Add(opts.TTL)
	}
	m.entries[n] = e
	return nil
}

func (m *machine) set(n int) {
	value, opts := m.draw(n)
	require.Equal(m, m.store(n, value, opts), m.cache.SetWith(m.key(n), value, opts))
	m.expectKept(n)
}

func (m *machine) expectKept(n int) {
	before := m.lost
	m.get(n)
	require.Equal(m, before, m.lost, "a new value was not kept")
}

func (m *machine) get(n int) {
	got, ok := m.cache.Get([]byte("dst"), m.key(n))
	e, held := m.entries[n]
	if !ok {
		if held && e.live() {
			m.lost++
			require.LessOrEqual(m, m.lost, m.cache.Stats().Evictions, "key %d vanished", n)
		}
		delete(m.entries, n)
		require.Equal(m, "dst", string(got))
		return
	}
	require.True(m, held && e.live(), "key %d is back", n)
	require.True(m, string(got) == "dst"+string(e.value), "key %d has the wrong value", n)
}

func (m *machine) delete(n int) {
	m.get(n)
	_, held := m.entries[n]
	require.Equal(m, held, m.cache.Delete(m.key(n)))
	m.written(n)
	m.get(n)
}

func (m *machine) clear() {
	m.cache.Clear()
	for n := range modelKeys {
		m.written(n)
	}
	require.Zero(m, m.cache.Len())
	require.Zero(m, m.cache.Stats().Bytes)
}

func (m *machine) sleep(int) {
	time.Sleep(time.Duration(m.random.IntN(3)) * time.Second)
	synctest.Wait()
}

func (m *machine) startLoad(n int) {
	for _, p := range m.pending {
		if p.n == n && !p.superseded {
			return
		}
	}
	m.get(n)
	p, called := &pendingLoad{n: n, answer: make(chan loadResult), result: make(chan loadResult, 1)}, make(chan bool, 1)
	go func() {
		value, err := m.cache.GetOrLoadWith(m.Context(), nil, m.key(n), func(context.Context, []byte) ([]byte, Options, error) {
			called <- true
			answer := <-p.answer
			return answer.value, answer.opts, answer.err
		})
		p.result <- loadResult{value: value, err: err}
	}()
	synctest.Wait()

	e, held := m.entries[n]
	if len(called) > 0 {
		require.False(m, held, "key %d was loaded on a hit", n)
		require.False(m, time.Now().Before(m.negatives[n]) && m.cfg.MaxBytes == 1<<30, "key %d was not remembered", n)
		m.pending = append(m.pending, p)
		return
	}
	require.Len(m, p.result, 1, "the caller joined a load that was superseded")
	if got := <-p.result; held {
		require.True(m, got.err == nil && bytes.Equal(e.value, got.value))
	} else {
		require.ErrorIs(m, got.err, ErrNotFound)
		require.True(m, time.Now().Before(m.negatives[n]), "key %d has no negative entry", n)
	}
}

func (m *machine) finishLoad(int) {
	if len(m.pending) == 0 {
		return
	}
	p := m.pending[0]
	m.pending = m.pending[1:]
	var answer loadResult
	if m.random.IntN(3) == 0 {
		answer.err = ErrNotFound
	} else {
		answer.value, answer.opts = m.draw(p.n)
	}
	p.answer <- answer
	got := <-p.result
	require.Equal(m, answer.err, got.err)
	require.True(m, bytes.Equal(answer.value, got.value))

	switch {
	case p.superseded:
		m.get(p.n)
	case answer.err != nil:
		m.negatives[p.n] = time.Now().Add(m.cfg.NegativeTTL)
	default:
		_ = m.store(p.n, answer.value, answer.opts) // the caller gets a value that is too large all the same
		m.expectKept(p.n)
	}
}
