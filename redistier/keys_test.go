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

func TestNewRefusesPointerKeys(t *testing.T) {
	f := newFleet(t)
	local, err := defter.New(defter.Config[*int, string]{MaxEntries: 1})
	require.NoError(t, err)
	_, err = New(local, f.redis, f.config(f.Config))
	require.ErrorContains(t, err, "keys of type *int cannot be shared")
}
