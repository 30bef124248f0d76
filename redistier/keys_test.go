package redistier

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet/fleettest"
)

func (f *rig) orders(local *defter.Cache[fleettest.OrderKey, string]) (fleettest.OrderTier, error) {
	return New(local, f.redis, f.config(f.Config))
}

func TestStructKeys(t *testing.T) {
	f := fleetOn(t, deploy(t, "single"))
	fleettest.StructKeys(f.Fleet, f.orders)
}

func TestChangedKeyType(t *testing.T) {
	f := newFleet(t)
	fleettest.ChangedKeyType(f.Fleet, f.orders)
}

// The string keys are those of a release that has stopped, or that knows of no other type.
func TestWriteReachesRecordsOfAnotherKeyType(t *testing.T) {
	f := newFleet(t)
	before := f.join()
	f.DB.Put("k", "old")
	before.Get("k")
	require.NoError(t, before.Close())

	after := f.JoinWithOrders(f.orders)
	f.DB.Put("k", "new")
	require.NoError(t, after.Delete(bg, fleettest.Order))
	clears := func() bool {
		sent := f.redis.HGet(bg, f.keys.journal, "sent")
		require.NoError(t, after.Delete(bg, fleettest.Order))
		was, _ := sent.Int()
		now, _ := f.redis.HGet(bg, f.keys.journal, "sent").Int()
		return now == was+2
	}
	require.NoError(t, f.redis.HIncrBy(bg, f.keys.journal, "mixed", -3600).Err())
	require.True(t, clears())
	require.False(t, clears(), "the other type is long gone")
	f.touchAsEarlierRelease()
	require.True(t, clears())
	require.Equal(t, "new", f.join().Get("k"))
}

func TestNewRefusesPointerKeys(t *testing.T) {
	f := newFleet(t)
	local, err := defter.New(defter.Config[*int, string]{MaxEntries: 1})
	require.NoError(t, err)
	_, err = New(local, f.redis, f.config(f.Config))
	require.ErrorContains(t, err, "keys of type *int cannot be shared")
}
