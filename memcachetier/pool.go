package memcachetier

import (
	"cmp"
	"context"
	"net"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// leastConns is the most connections to one server, unless the client's MaxIdleConns is more.
const leastConns = 16

// A pool has a tier's connections. The client's own pool has no limit on those in use, and one command at a
// time in each, so a burst of batches would take hundreds.
type pool struct {
	life    context.Context // once it ends, no connection is kept
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
	timeout time.Duration
	limit   int

	mu    sync.Mutex                // guards the fields below
	turns map[address]chan struct{} // each holds an element for each connection in use
	idle  map[address][]*connection
}

func newPool(life context.Context, client *memcache.Client) *pool {
	p := &pool{
		life: life, dial: client.DialContext, timeout: cmp.Or(client.Timeout, memcache.DefaultTimeout), limit: max(client.MaxIdleConns, leastConns),
		turns: make(map[address]chan struct{}), idle: make(map[address][]*connection),
	}
	if p.dial == nil {
		p.dial = new(net.Dialer).DialContext
	}
	context.AfterFunc(life, p.closeIdle)
	return p
}

// exchange runs the steps on one server. Once they are sent it waits for their replies even if ctx ends, so
// that a caller who leaves costs no connection.
func (p *pool) exchange(ctx context.Context, server address, steps []step) error {
	turns := p.turnsAt(server)
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
	case <-ctx.Done():
		return ctx.Err()
	}

	if c := p.takeIdle(server); c != nil {
		err := p.use(server, c, steps)
		if err == nil || !c.wasClosed(err) { // without an error, c may be another's by now
			return err
		}
		steps = repeatable(steps)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), p.timeout)
	defer cancel()
	conn, err := p.dial(ctx, server.network, server.name)
	if err != nil {
		return err
	}
	return p.use(server, newConnection(conn, p.timeout), steps)
}

// use keeps the connection afterwards, unless an error has left it in an unknown state.
func (p *pool) use(server address, c *connection, steps []step) error {
	err := c.run(steps)
	if err != nil || !p.keep(server, c) {
		_ = c.conn.Close()
	}
	return err
}

func (p *pool) turnsAt(server address) chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.turns[server] == nil {
		p.turns[server] = make(chan struct{}, p.limit)
	}
	return p.turns[server]
}

// takeIdle returns the connection that was used last, or nil.
func (p *pool) takeIdle(server address) *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.idle[server]
	if len(idle) == 0 {
		return nil
	}
	p.idle[server] = idle[:len(idle)-1]
	return idle[len(idle)-1]
}

func (p *pool) keep(server address, c *connection) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return false
	}
	p.idle[server] = append(p.idle[server], c)
	return true
}

func (p *pool) closeIdle() {
	p.mu.Lock()
	all := p.idle
	p.idle = make(map[address][]*connection)
	p.mu.Unlock()
	for _, idle := range all {
		for _, c := range idle {
			_ = c.conn.Close()
		}
	}
}
