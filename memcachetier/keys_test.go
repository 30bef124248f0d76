package memcachetier

import (
	"testing"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet/fleettest"
)

func (f *rig) orders(local *defter.Cache[fleettest.OrderKey, string]) (fleettest.OrderTier, error) {
	cfg := f.config(f.Config)
	cfg.MaxLag, cfg.OutageLag = 100*time.Millisecond, time.Hour
	return New(local, f.client, cfg)
}

func TestStructKeys(t *testing.T) {
	f := fleetOf(t, *servers)
	fleettest.StructKeys(f.Fleet, f.orders)
}

func TestChangedKeyType(t *testing.T) {
	f := newFleet(t)
	fleettest.ChangedKeyType(f.Fleet, f.orders)
}
