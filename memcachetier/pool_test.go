package memcachetier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/fleet/fleettest"
	"github.com/defter/defter/memcachetier/internal/memcachetest"
)

// A counted is a connection that is part of a count until it is closed.
type counted struct {
	net.Conn
	closed func()
}

func (c counted) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (f *rig) countConns() (dials, open *atomic.Int64) {
	dials, open = new(atomic.Int64), new(atomic.Int64)
	f.dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		dials.Add(1)
		open.Add(1)
		return counted{conn, sync.OnceFunc(func() { open.Add(-1) })}, nil
	}
	return dials, open
}

func TestBurstOfBatchesTakesFewConnections(t *testing.T) {
	f := newFleet(t)
	dials, open := f.countConns()
	a := f.Join()
	var readers sync.WaitGroup
	for i := range 64 {
		readers.Go(func() {
			var keys []string
			for j := range 20 {
				keys = append(keys, fmt.Sprint(i, j))
				f.DB.Put(keys[j], "value")
			}
			found, err := a.GetOrLoadManyWith(bg, keys, fleettest.InBulk(f.DB.Load))
			assert.NoError(t, err)
			assert.Len(t, found, len(keys))
		})
	}
	readers.Wait()
	require.Equal(t, Stats{Loads: 64 * 20}, a.Stats())
	require.LessOrEqual(t, int(dials.Load()), 16**servers)

	require.NoError(t, a.Close())
	f.Until("Close has closed them", func() bool { return open.Load() == 0 })
}

func TestR4ConnectionsThatWereClosedAreDialledAgainUnnoticed(t *testing.T) {
	fleettest.EachWrite(t, func(t *testing.T, write func(*fleettest.Instance, string, string) error) {
		f := newFleet(t)
		a, _ := f.Join(), f.Join()
		hangUp := func() {
			a.Wire.Set(fleettest.Cut)
			a.Wire.Set(fleettest.None)
		}
		f.DB.Put("k", "old")
		hangUp()
		f.Agrees("k")
		hangUp()
		require.NoError(t, write(a, "k", "new"))
		hangUp()
		f.Agrees("k")
		require.Zero(t, a.Stats().Errors)
		require.Zero(t, a.Stats().Resyncs)
	})
}

func TestR4IdleTimeoutGoesUnnoticed(t *testing.T) {
	f := realFleet(t)
	server, err := memcachetest.StartOnTCP(*program, "-o", "idle_timeout=1")
	require.NoError(t, err)
	t.Cleanup(server.Close)
	f.use(server)
	a := f.Join()
	f.Until("the server has closed the connection", func() bool {
		time.Sleep(100 * time.Millisecond)
		return f.stat("idle_kicks") != "0"
	})
	require.NoError(t, a.Delete(bg, "k"))
	require.Equal(t, Stats{}, a.Stats())
}

// A scripted is a connection that takes any request, and answers with a text.
type scripted struct {
	net.Conn
	replies  io.Reader
	requests strings.Builder
}

func script(replies string) *scripted { return &scripted{replies: strings.NewReader(replies)} }

func (c *scripted) Read(p []byte) (int, error)  { return c.replies.Read(p) }
func (c *scripted) Write(p []byte) (int, error) { return c.requests.Write(p) }
func (*scripted) SetDeadline(time.Time) error   { return nil }
func (*scripted) Close() error                  { return nil }

// playing returns a driver whose dials get the connections in turn.
func playing(t *testing.T, conns ...*scripted) driver {
	client := memcache.New("/never/dialled")
	client.DialContext = func(context.Context, string, string) (net.Conn, error) {
		if len(conns) == 0 {
			return nil, errors.New("one dial too many")
		}
		conn := conns[0]
		conns = conns[1:]
		return conn, nil
	}
	return driver{&router{selector: selectorOf(client)}, newPool(t.Context(), client)}
}

// The server may have run the first, and a Delete may have removed the token since.
func TestR2TokenIsNeverSentTwice(t *testing.T) {
	first, second := script("END\r\n"), script("DELETED\r\n")
	d := playing(t, first, second)
	_, err := d.Exchange(bg, []command{on(get, "token")})
	require.NoError(t, err)

	replies, err := d.Exchange(bg, []command{tokenSeed("token", never).command(add), on(remove, "other")})
	require.NoError(t, err)
	require.Equal(t, []reply{{}, {ok: true}}, replies)
	require.Contains(t, first.requests.String(), "add token")
	require.Equal(t, "delete other\r\n", second.requests.String())
}

func TestBadReplyIsAnErrorThatNamesIt(t *testing.T) {
	for answer, want := range map[string]string{
		"":                                  "EOF",
		"ERROR\r\n":                         `the answer to gets is "ERROR"`,
		"VALUE k 0 1\r\nx\r\nEND\r\n":       `"VALUE k 0 1"`,
		"VALUE k 0 -1 1\r\n":                `"VALUE k 0 -1 1"`,
		"VALUE k 0 4000000000 1\r\n":        `"VALUE k 0 4000000000 1"`,
		"VALUE k 0 1 1\r\nxy\r\nEND\r\n":    "not of that size",
		"VALUE k 0 9 1\r\nx":                "unexpected EOF",
		"SERVER_ERROR out of memory wr\r\n": "out of memory",
		strings.Repeat("x", 1<<20):          "buffer full",
	} {
		_, err := playing(t, script(answer)).Exchange(bg, []command{on(get, "k")})
		require.ErrorContains(t, err, want)
	}
}
