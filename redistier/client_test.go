package redistier

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

// A logged is a client as users wrap one.
type logged struct{ redis.UniversalClient }

// These are go-redis's other implementations of UniversalClient. The rest of the suite covers Client,
// with and without Sentinel, and ClusterClient.
func TestClientOverIndependentServersIsRefused(t *testing.T) {
	t.Parallel()
	f := fleetOn(t, deploy(t, "single"))
	addr := f.Primaries[0].Addr()
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": addr}})
	defer ring.Close() //nolint:errcheck // it was not used
	multi, err := redis.NewMultiDBClient(bg, &redis.MultiDBOptions{
		Clients: []redis.MultiDBClientConfig{{Options: &redis.Options{Addr: addr}}},
	})
	require.NoError(t, err)
	defer multi.Close() //nolint:errcheck // it was not used
	pipelined, err := multi.AutoPipeline()
	require.NoError(t, err)

	local, err := defter.New(f.LocalConfig)
	require.NoError(t, err)
	for client, want := range map[redis.UniversalClient]string{
		ring: "a Ring", logged{ring}: "a Ring", &struct{ *redis.Ring }{ring}: "a Ring",
		multi: "a MultiDBClient", pipelined: "a MultiDBClient", &logged{pipelined}: "a MultiDBClient",
	} {
		_, err := New(local, client, f.config(f.Config))
		require.ErrorContains(t, err, want+" moves keys between independent servers", "%T", client)
	}
}

func TestWrappedClientWorks(t *testing.T) {
	t.Parallel()
	for name, wrap := range map[string]func(redis.UniversalClient) (*redis.AutoPipeliner, error){
		"AutoPipeline":      redis.UniversalClient.AutoPipeline,
		"AsyncAutoPipeline": redis.UniversalClient.AsyncAutoPipeline,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.wrap = func(client redis.UniversalClient) redis.UniversalClient {
				pipelined, err := wrap(client)
				require.NoError(t, err)
				return logged{pipelined}
			}
			f.exercise()
		})
	}
}
