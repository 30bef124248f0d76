package memcachetier

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet/fleettest"
	"github.com/defter/defter/memcachetier/internal/memcachetest"
)

// spread is enough keys that some lie on every server.
var spread = func() (keys []string) {
	for i := range 50 {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}()

func threeServers(t *testing.T) *rig {
	t.Parallel()
	return fleetOf(t, 3)
}

// pick returns the servers that the letters stand for.
func (f *rig) pick(letters string) (servers []*memcachetest.Server) {
	for _, letter := range letters {
		servers = append(servers, f.servers[letter-'a'])
	}
	return servers
}

// change gives every row the value, and has the instance delete the keys. It returns the errors.
func (f *rig) change(in *fleettest.Instance, value string) (err error) {
	for _, key := range spread {
		f.DB.Put(key, value)
		err = errors.Join(err, in.Delete(bg, key))
	}
	return err
}

// serves reports whether the instance answers with the value for every key, as it stands.
func serves(in *fleettest.Instance, value string) bool {
	for _, key := range spread {
		if in.Get(key) != value {
			return false
		}
	}
	return true
}

func TestR3CheckFailsWhicheverServerIsDown(t *testing.T) {
	for dead := range 3 {
		t.Run(strconv.Itoa(dead), func(t *testing.T) {
			f := threeServers(t)
			a, b := f.Join(), f.Join()
			f.servers[dead].Kill()
			require.ErrorIs(t, f.change(a, "new"), ErrPending)

			checked := f.stores[b].checked.Load()
			require.ErrorContains(t, f.stores[b].check(bg), f.servers[dead].Addr())
			require.Same(t, checked, f.stores[b].checked.Load(), "so its time runs out")
			require.True(t, b.Stats().Degraded)

			require.NoError(t, f.servers[dead].Restart())
			f.Agrees(spread...)
		})
	}
}

func TestR3InstancesWithDifferentListsNotice(t *testing.T) {
	for _, other := range []string{"ba", "abc", "a", "ac", "cb", "aab"} {
		t.Run("ab and "+other, func(t *testing.T) {
			f := threeServers(t)
			a := f.startOn(f.pick("ab")...)
			require.NoError(t, f.change(a, "old"))
			f.Agrees(spread...)

			b := f.startOn(f.pick(other)...)
			require.NoError(t, f.change(b, "new"))
			for range 3 {
				for _, in := range f.Members {
					require.False(t, f.CaughtUp(in))
					require.True(t, in.Stats().Degraded)
					require.ErrorIs(t, in.Stats().LastError, errDisputed)
					require.True(t, serves(in, "new"))
				}
			}

			require.NoError(t, f.change(b, "last"))
			f.stop(b)
			f.Agrees(spread...)
			hits := a.Stats().SharedHits
			f.Agrees(spread...)
			require.EqualValues(t, len(spread), a.Stats().SharedHits-hits, "it shares again")
		})
	}
}

func TestR3InstanceThatMissedADisputeEmptiesL1(t *testing.T) {
	f := threeServers(t)
	asleep, a := f.startOn(f.pick("ab")...), f.startOn(f.pick("ab")...)
	require.NoError(t, f.change(a, "old"))
	f.Agrees(spread...)

	b := f.startOn(f.pick("ba")...)
	require.NoError(t, f.change(b, "new"))
	f.stop(b)
	f.Until("the dispute is over", func() bool { return f.CaughtUp(a) })
	require.True(t, f.CaughtUp(asleep))
	require.True(t, serves(asleep, "new"))
}

func TestR2ListThatComesBackInADeployRevivesNothing(t *testing.T) {
	for _, between := range []string{"ba", "abc", "a", "ac"} {
		t.Run(between, func(t *testing.T) {
			f := threeServers(t)
			a := f.startOn(f.pick("ab")...)
			require.NoError(t, f.change(a, "old"))
			f.Agrees(spread...)
			f.stop(a)

			b := f.startOn(f.pick(between)...)
			f.Settle()
			require.NoError(t, f.change(b, "new"))
			f.stop(b)

			require.True(t, serves(f.startOn(f.pick("ab")...), "new"))
			f.Agrees(spread...)
		})
	}
}

// No check sees the list in between, which has no server in common with the other.
func TestR2ListThatComesBackUnderAClientRevivesNothing(t *testing.T) {
	f := threeServers(t)
	f.use(f.pick("a")...)
	a := f.Join()
	require.NoError(t, f.change(a, "old"))
	f.Agrees(spread...)

	f.use(f.pick("b")...)
	require.NoError(t, f.change(a, "new"))
	f.use(f.pick("a")...)
	require.True(t, serves(a, "new"))
	f.Agrees(spread...)
}

// A detour lists all its servers, and may pick from another list.
type detour struct {
	*memcache.ServerList
	picks memcache.ServerList
}

func (d *detour) PickServer(key string) (net.Addr, error) { return d.picks.PickServer(key) }

func TestR2SelectorThatAvoidsAServerRevivesNothing(t *testing.T) {
	f := threeServers(t)
	d := &detour{ServerList: &f.list}
	f.selector = d
	require.NoError(t, d.picks.SetServers(addrsOf(f.servers)...))
	a := f.Join()
	for _, picks := range []string{"abc", "ab", "abc"} {
		require.NoError(t, d.picks.SetServers(addrsOf(f.pick(picks))...))
		f.Agrees(spread...)
		require.NoError(t, f.change(a, picks+f.DB.Row("0")))
		f.Agrees(spread...)
	}
}

func TestDeadServerThatLeavesTheListEndsTheOutage(t *testing.T) {
	f := threeServers(t)
	a := f.Join()
	f.servers[2].Kill()
	require.False(t, f.CaughtUp(a))
	require.ErrorIs(t, f.change(a, "new"), ErrPending)
	f.use(f.pick("ab")...)
	f.Agrees(spread...)
}

func TestOtherAddressesForTheSameServersAreNoDispute(t *testing.T) {
	f := threeServers(t)
	f.Join()
	var aliases []string
	for _, s := range f.servers {
		aliases = append(aliases, "/."+s.Addr())
	}
	list := new(memcache.ServerList)
	require.NoError(t, list.SetServers(aliases...))
	f.selector = list
	f.Join()
	f.Settle()
	for _, in := range f.Members {
		require.Equal(t, Stats{}, in.Stats())
	}
}

// The instances check by themselves here.
func TestR3WritesHeldUpByAServerThatOthersDoNotMissAreNotLost(t *testing.T) {
	f := threeServers(t)
	f.maxLag, f.outageLag = 100*time.Millisecond, defter.Forever
	b := f.Join()
	var cut atomic.Bool
	f.dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if cut.Load() && addr == f.servers[2].Addr() {
			return nil, errors.New("no route")
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	a := f.Join()
	require.NoError(t, f.change(a, "old"))
	f.Agrees(spread...)

	cut.Store(true)
	a.Wire.Set(fleettest.Cut)
	a.Wire.Set(fleettest.None)
	require.ErrorIs(t, f.change(a, "new"), ErrPending)
	f.Until("b gives up the old values", func() bool { return serves(b, "new") })
	f.stop(a)
	f.Agrees(spread...)
}

// The fixture holds the ids and marks of two servers, and must never be written again.
func TestFixtureOfMarksIsAgreed(t *testing.T) {
	f := threeServers(t)
	f.Config.Namespace = "shop"
	fixture, err := os.ReadFile("testdata/marks-v1.json")
	require.NoError(t, err)
	var stored []map[string]string
	require.NoError(t, json.Unmarshal(fixture, &stored))
	for i, items := range stored {
		client := memcache.New(f.servers[i].Addr())
		client.Timeout = time.Minute
		for name, value := range items {
			require.NoError(t, client.Set(&memcache.Item{Key: name, Value: []byte(value)}))
		}
		require.NoError(t, client.Close())
	}
	a := f.startOn(f.pick("ab")...)
	require.Equal(t, Stats{}, a.Stats())
	require.Equal(t, stored[0][f.stores[a].keys.mark], f.stores[a].surveyed.Load().own)
}
