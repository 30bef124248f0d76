package fleettest

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
)

// A Fault is what is wrong with a Wire.
type Fault int

const (
	// None delivers everything, including what an earlier fault held up.
	None Fault = iota
	// Cut closes the connections, and refuses new ones.
	Cut
	// Stall holds up all traffic. Requests still arrive in the end, even if their sender has gone.
	Stall
	// Deaf is Stall for Redis subscriptions alone.
	Deaf
)

// A Wire is a proxy that carries one client's connections.
type Wire struct {
	mu       sync.Mutex
	changed  sync.Cond
	fault    Fault
	circuits map[*circuit]struct{}
}

// A circuit is one connection. Its flags are guarded by the wire's lock.
type circuit struct {
	client, server     net.Conn
	subscribed, silent bool
}

// NewWire returns a wire with the fault.
func NewWire(fault Fault) *Wire {
	w := &Wire{fault: fault, circuits: make(map[*circuit]struct{})}
	w.changed.L = &w.mu
	return w
}

// A Dialer is what both clients connect with.
type Dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// Through returns a dialer whose connections pass through the wire.
func (w *Wire) Through(dial Dialer) Dialer {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		server, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return w.connect(server)
	}
}

// Set replaces the fault.
func (w *Wire) Set(fault Fault) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fault = fault
	if fault == Cut {
		for c := range w.circuits {
			w.drop(c)
		}
	}
	w.changed.Broadcast()
}

// SilenceSubscriptions leaves today's subscriptions half-open for good. New ones work.
func (w *Wire) SilenceSubscriptions() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for c := range w.circuits {
		c.silent = c.subscribed
	}
}

// connect hands out a real socket, since go-redis checks idle connections with a system call.
func (w *Wire) connect(server net.Conn) (net.Conn, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	defer l.Close() //nolint:errcheck // it served its one connection
	c := &circuit{server: server}
	end, err := net.Dial("tcp", l.Addr().String())
	if err == nil {
		c.client, err = l.Accept()
	}
	if err != nil {
		_ = server.Close()
		return nil, err
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fault == Cut {
		w.drop(c)
		_ = end.Close()
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("connection refused")}
	}
	w.circuits[c] = struct{}{}
	go w.pump(c, c.client, c.server)
	go w.pump(c, c.server, c.client)
	return end, nil
}

func (w *Wire) pump(c *circuit, from, to net.Conn) {
	buf := make([]byte, 16<<10)
	for {
		n, err := from.Read(buf)
		w.pass(c, buf[:n])
		if err == nil {
			_, err = to.Write(buf[:n])
		}
		if err != nil {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.drop(c)
			return
		}
	}
}

// pass waits until the data may go on, or the circuit is gone.
func (w *Wire) pass(c *circuit, data []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c.subscribed = c.subscribed || bytes.Contains(data, []byte("\r\nsubscribe\r\n"))
	for c.silent || w.fault == Stall || w.fault == Deaf && c.subscribed {
		if _, open := w.circuits[c]; !open {
			return
		}
		w.changed.Wait()
	}
}

// drop needs w.mu.
func (w *Wire) drop(c *circuit) {
	_, _ = c.client.Close(), c.server.Close()
	delete(w.circuits, c)
	w.changed.Broadcast()
}
