package memcachetier

import (
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
)

// rewrite changes many rows by every kind of write, and checks the fleet after each.
func (f *rig) rewrite(keys int, padding string, afterWrite func(err error)) {
	a := f.Members[0]
	for round, name := range []string{"Set", "InvalidateTag", "Delete", "InvalidateTag"} {
		for i := range keys {
			key := strconv.Itoa(i)
			f.DB.Put(key, strconv.Itoa(round)+padding)
			afterWrite(fleettest.Writes[name](bg, a, key))
			f.Agrees(key)
		}
	}
}

// stat returns one of the server's statistics, for which the client has no method.
func (f *rig) stat(name string) string {
	addr, err := f.list.PickServer("")
	require.NoError(f, err)
	conn, err := net.Dial(addr.Network(), addr.String())
	require.NoError(f, err)
	defer conn.Close() //nolint:errcheck // the reply is in
	_, err = io.WriteString(conn, "stats\r\nquit\r\n")
	require.NoError(f, err)
	reply, err := io.ReadAll(conn)
	require.NoError(f, err)
	return regexp.MustCompile(`STAT ` + name + ` (\S+)`).FindStringSubmatch(string(reply))[1]
}

func TestServerThatEvicts(t *testing.T) {
	f := realFleet(t, "-m", "2")
	f.Join()
	f.Join()
	f.rewrite(60, strings.Repeat("x", 64<<10), func(err error) { require.NoError(t, err) })
	require.NotEqual(t, "0", f.stat("evictions"))
}

func TestFullServerStillInvalidates(t *testing.T) {
	f := realFleet(t, "-m", "2", "-M")
	a, b := f.Join(), f.Join()
	f.DB.Put("0", "old")
	f.Agrees("0")
	for size := 1; size < 500; size += 8 { // each size has memory of its own
		for err := error(nil); err == nil; {
			err = f.client.Set(&memcache.Item{Key: fleet.Nonce(), Value: make([]byte, size)})
		}
	}
	f.rewrite(3, "", func(err error) {
		if !errors.Is(err, ErrPending) {
			require.NoError(t, err)
		}
	})
	require.ErrorContains(t, errors.Join(a.Stats().LastError, b.Stats().LastError), "out of memory")
}

func TestR4ServerThatStalls(t *testing.T) {
	f := realFleet(t)
	f.maxLag, f.clientTimeout, f.Config.Timeout = 200*time.Millisecond, 0, 0
	a, b := f.Join(), f.Join()
	f.DB.Put("k", "old")
	f.Agrees("k")

	require.NoError(t, f.servers[0].Signal("STOP"))
	f.DB.Put("k", "new")
	require.ErrorIs(t, a.Set(bg, "k", "new", fleettest.Tagged("k")), ErrPending)
	require.Equal(t, "new", a.Get("k"))
	f.Until("b gives up the old value, though it has heard nothing", func() bool { return b.Get("k") == "new" })
	require.True(t, b.Stats().Degraded)

	require.NoError(t, f.servers[0].Signal("CONT"))
	f.Agrees("k")
}

func TestR4RestartOfAnyOneServerRevivesNothing(t *testing.T) {
	t.Parallel()
	f := fleetOf(t, 3)
	a, b := f.Join(), f.Join()
	for round, s := range f.servers {
		for name, write := range fleettest.Writes {
			var keys []string
			var finishes []func() string
			for i := range 8 {
				key := fmt.Sprint(round, name, i)
				f.DB.Put(key, "old")
				keys, finishes = append(keys, key), append(finishes, b.SlowGet(key))
			}
			for _, key := range keys {
				f.DB.Put(key, "new")
				require.NoError(t, write(bg, a, key))
			}
			require.NoError(t, s.Restart())
			for _, finish := range finishes { // its loads go on unawares
				finish()
			}
			f.Agrees(keys...)
		}
	}
}

// The manual gives these figures.
func TestTrafficOfChecks(t *testing.T) {
	const n = 500
	f := realFleet(t)
	a, b := f.Join(), f.Join()
	total := func(name string) float64 {
		count, err := strconv.ParseFloat(f.stat(name), 64)
		require.NoError(t, err)
		return count
	}
	measure := func(checks int, wantSent, wantReceived float64) {
		sent, received := total("bytes_read"), total("bytes_written")
		for range checks {
			require.True(t, f.CaughtUp(b))
		}
		require.InDelta(t, wantReceived, (total("bytes_written")-received)/n, 8, "the statistics take some too")
		require.InDelta(t, wantSent, (total("bytes_read")-sent)/n, 1)
	}
	measure(n, 65+121, 100+215)
	for range n {
		require.NoError(t, a.Delete(bg, ""))
	}
	measure(1, 79, 115)
}
