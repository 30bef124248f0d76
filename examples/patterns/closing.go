package patterns

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/defter/defter"
)

// A conn is closed when the last of the cache and its users lets go.
type conn struct {
	io.Closer
	refs atomic.Int64
}

// acquire fails once the conn is closed.
func (c *conn) acquire() bool {
	for n := c.refs.Load(); n > 0; n = c.refs.Load() {
		if c.refs.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (c *conn) release() {
	if c.refs.Add(-1) == 0 {
		_ = c.Close()
	}
}

type conns = defter.Cache[string, *conn] // by address

func newConns() (*conns, error) {
	return defter.New(defter.Config[string, *conn]{
		MaxEntries:   100,
		RefreshAfter: time.Minute,
		OnRemove:     func(_ string, c *conn, _ defter.Cause) { c.release() },
	})
}

// newConn has one reference, which the cache takes over from a loader.
func newConn(closer io.Closer) *conn {
	c := &conn{Closer: closer}
	c.refs.Store(1)
	return c
}

func withConn(ctx context.Context, cache *conns, addr string, dial defter.Loader[string, *conn], use func(*conn) error) error {
	c, err := cache.GetOrLoad(ctx, addr, dial)
	if err == nil && !c.acquire() {
		c, err = dial(ctx, addr) // a private one: the cache may refuse every retry
	}
	if err != nil {
		return err
	}
	defer c.release()
	return use(c)
}
