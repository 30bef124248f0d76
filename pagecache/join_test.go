package pagecache

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests hold a visitor still at moments that a request passes too quickly to be caught in.

func TestFlightWhoseLeaderLeavesUnelected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := New(Config{MaxBytes: 1 << 20})
		require.NoError(t, err)
		began, leader := time.Now(), c.join(key{}, nil)
		synctest.Wait()
		waiter := c.join(key{}, nil)
		defer waiter.leave()
		synctest.Wait()

		leader.leave()
		<-waiter.done
		assert.ErrorIs(t, waiter.err, errLookAgain)
		assert.Zero(t, time.Since(began))
	})
}

func TestFlightAfterTheSlotChanged(t *testing.T) {
	p := &page{status: 200}
	for name, c := range map[string]struct{ found, held *page }{"rendered": {nil, p}, "invalidated": {p, nil}} {
		cache, err := New(Config{MaxBytes: 1 << 20})
		require.NoError(t, err)
		if c.held != nil {
			require.NoError(t, cache.pages.Set(key{}, record{page: c.held}))
		}
		f := cache.join(key{}, c.found)
		select {
		case <-f.elected:
			t.Errorf("a page that was %s since the look-up is rendered on the old knowledge", name)
			f.land(nil)
		case <-f.done:
			assert.ErrorIs(t, f.err, errLookAgain, name)
		}
		f.leave()
	}
}
