package patterns

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

type socket struct{ closes atomic.Int64 }

func (s *socket) Close() error {
	s.closes.Add(1)
	return nil
}

func TestEveryConnIsClosedOnceAndNeverInUse(t *testing.T) {
	for _, policy := range []defter.Policy{defter.Adaptive, defter.NoEviction} {
		t.Run(policy.String(), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { churnConns(t, policy) }) })
	}
}

// churnConns uses eight addresses in a cache of four, so that the policy must evict or refuse.
func churnConns(t *testing.T, policy defter.Policy) {
	const users, calls = 20, 100
	recipe, err := newConns()
	require.NoError(t, err)
	cfg := recipe.Config()
	cfg.MaxEntries, cfg.Policy = 4, policy
	var refreshed atomic.Bool
	release := cfg.OnRemove
	cfg.OnRemove = func(addr string, c *conn, cause defter.Cause) {
		refreshed.CompareAndSwap(false, cause == defter.Replaced)
		release(addr, c, cause)
	}
	cache, err := defter.New(cfg)
	require.NoError(t, err)

	opened := make(chan *socket, 2*users*calls)
	dial := func(context.Context, string) (*conn, error) {
		time.Sleep(time.Second)
		s := new(socket)
		opened <- s
		return newConn(s), nil
	}
	inParallel(users, func(user int64) {
		random := rand.New(rand.NewPCG(1, uint64(user)))
		for range calls {
			addr := strconv.Itoa(random.IntN(8))
			if random.IntN(20) == 0 {
				cache.Delete(addr)
			}
			assert.NoError(t, withConn(t.Context(), cache, addr, dial, func(c *conn) error {
				time.Sleep(time.Duration(random.IntN(20)) * time.Second)
				assert.Zero(t, c.Closer.(*socket).closes.Load(), "it was closed while in use")
				return nil
			}))
		}
	})
	require.NoError(t, cache.Close())
	time.Sleep(time.Minute) // for a dial that outlasts Close
	close(opened)

	for s := range opened {
		require.EqualValues(t, 1, s.closes.Load())
	}
	if policy == defter.NoEviction {
		assert.True(t, refreshed.Load())
		assert.Positive(t, cache.Stats().Rejections)
	} else {
		assert.Positive(t, cache.Stats().Evictions)
	}
}
