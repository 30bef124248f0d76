package memcachetier

import (
	"testing"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"
)

func TestClientNeedsServers(t *testing.T) {
	require.ErrorIs(t, checkClient(memcache.New()), memcache.ErrNoServers)
	require.ErrorIs(t, checkClient(memcache.New("/socket", "no port")), memcache.ErrNoServers)
	require.ErrorContains(t, checkClient(new(memcache.Client)), "no ServerSelector")

	allDown := &detour{ServerList: new(memcache.ServerList)}
	require.NoError(t, allDown.SetServers("/socket"))
	require.NoError(t, checkClient(memcache.NewFromSelector(allDown)))
}
