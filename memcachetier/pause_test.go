package memcachetier

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet/fleettest"
	"github.com/defter/defter/memcachetier/internal/memcachetest"
)

const pausedServer = "MEMCACHETIER_PAUSED_SERVER"

// No clock in a test can make timers late, so the instance is a process of its own.
func TestR3PausedProcessKeepsWhatNoOneWrote(t *testing.T) {
	if addr := os.Getenv(pausedServer); addr != "" {
		bePaused(t, addr)
		return
	}
	f := realFleet(t)
	f.Config.Namespace = "paused"
	a := f.Join()
	f.Until("it keeps the other entry", func() bool { // a busy machine may spoil a try
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), pausedServer+"="+f.servers[0].Addr())
		in, errIn := child.StdinPipe()
		out, errOut := child.StdoutPipe()
		require.NoError(t, errors.Join(errIn, errOut, child.Start()))
		lines := bufio.NewScanner(out)
		require.True(t, lines.Scan())

		require.NoError(t, memcachetest.Signal(child.Process.Pid, "STOP"))
		require.NoError(t, a.Delete(bg, "written"))
		time.Sleep(2 * time.Second)
		require.NoError(t, errors.Join(memcachetest.Signal(child.Process.Pid, "CONT"), in.Close()))
		require.True(t, lines.Scan())
		require.NoError(t, child.Wait())
		return lines.Text() == "left: other"
	})
}

// bePaused fills an L1, and says what is left of it a MaxLag after its input ends.
func bePaused(t *testing.T, addr string) {
	local, err := defter.New(defter.Config[string, string]{MaxEntries: 10})
	require.NoError(t, err)
	client := memcache.New(addr)
	client.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		distance := func(string) { time.Sleep(10 * time.Millisecond) } // so that no check wins by luck
		return tapped{conn, new(fleettest.Instance), distance}, err
	}
	shared, err := New(local, client, Config{Namespace: "paused", TTL: time.Hour})
	require.NoError(t, errors.Join(err, local.Set("written", "old"), local.Set("other", "value")))
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	time.Sleep(time.Second)
	left := "left:"
	for key := range local.All() {
		left += " " + key
	}
	fmt.Println(left)
	require.NoError(t, shared.Close())
}
