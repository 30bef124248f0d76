package redistier

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/defter/defter/internal/fleet/fleettest"
)

// These run the contract that both tiers keep. The other files test what is particular to Redis.

func contract(t *testing.T) *fleettest.Fleet { return newFleet(t).Fleet }

func withoutDirectReads(t *testing.T) *fleettest.Fleet {
	f := newFleet(t)
	f.directTimeout = -1
	return f.Fleet
}

func TestR1OneLoadPerKey(t *testing.T)             { fleettest.R1(t, contract) }
func TestR2NoLoadUndoesAWrite(t *testing.T)        { fleettest.R2(t, contract) }
func TestR3NoMissedInvalidationLasts(t *testing.T) { fleettest.R3(t, contract) }
func TestR4RedisMayGoDown(t *testing.T)            { fleettest.R4(t, contract) }
func TestR4WithoutDirectReads(t *testing.T)        { fleettest.R4(t, withoutDirectReads) }
func TestR5PromotionIsFaithful(t *testing.T)       { fleettest.R5(t, contract) }
func TestR6BadRecordIsAMiss(t *testing.T)          { fleettest.R6(t, contract) }
func TestR1WithInlineLoads(t *testing.T)           { fleettest.R1(t, fleettest.Inline(contract)) }
func TestR2WithInlineLoads(t *testing.T)           { fleettest.R2(t, fleettest.Inline(contract)) }
func TestOptions(t *testing.T)                     { fleettest.Options(t, contract) }
func TestAPI(t *testing.T)                         { fleettest.API(t, contract) }

func TestAlone(t *testing.T) {
	fleettest.Alone(t, func(t *testing.T) *fleettest.Fleet { return fleetOn(t, deploy(t, "single")).Fleet })
}

// The tier and the client have their default timeouts, so it is not parallel.
func TestSoak(t *testing.T) {
	d := common
	if d == nil {
		d = deploy(t, "single")
	}
	f := fleetOn(t, d)
	f.heartbeat, f.directTimeout, f.tune = 0, 0, func(*redis.UniversalOptions) {}
	limit := 2 * time.Second
	if *program == "" {
		limit = time.Minute // miniredis builds a Lua interpreter for each script, and would be what is timed
	}
	fleettest.Soak(f.Fleet, *soakRounds, limit)
}
