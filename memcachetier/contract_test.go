package memcachetier

import (
	"testing"
	"time"

	"github.com/defter/defter/internal/fleet/fleettest"
)

// These run the contract that both tiers keep. The other files test what is particular to Memcached.

func contract(t *testing.T) *fleettest.Fleet { return newFleet(t).Fleet }

func TestR1OneLoadPerKey(t *testing.T)             { fleettest.R1(t, contract) }
func TestR2NoLoadUndoesAWrite(t *testing.T)        { fleettest.R2(t, contract) }
func TestR3NoMissedInvalidationLasts(t *testing.T) { fleettest.R3(t, contract) }
func TestR4MemcachedMayGoDown(t *testing.T)        { fleettest.R4(t, contract) }
func TestR5PromotionIsFaithful(t *testing.T)       { fleettest.R5(t, contract) }
func TestR6BadRecordIsAMiss(t *testing.T)          { fleettest.R6(t, contract) }
func TestR1WithInlineLoads(t *testing.T)           { fleettest.R1(t, fleettest.Inline(contract)) }
func TestR2WithInlineLoads(t *testing.T)           { fleettest.R2(t, fleettest.Inline(contract)) }
func TestOptions(t *testing.T)                     { fleettest.Options(t, contract) }
func TestAPI(t *testing.T)                         { fleettest.API(t, contract) }

func TestAlone(t *testing.T) {
	fleettest.Alone(t, func(t *testing.T) *fleettest.Fleet { return fleetOf(t, *servers).Fleet })
}

// The tier and the client have their default timeouts, so it is not parallel.
func TestSoak(t *testing.T) {
	f := fleetOf(t, *servers)
	f.maxLag, f.clientTimeout = 0, 0
	fleettest.Soak(f.Fleet, *soakRounds, 3*time.Second)
}
