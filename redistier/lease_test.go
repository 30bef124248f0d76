package redistier

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
)

func TestLoadThatEndsBetweenReadAndClaimIsUsed(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	f.DB.Put("k", "value")
	b.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if runs(trip, claimScript) {
			a.Get("k")
		}
		return nil
	})
	require.Equal(t, "value", b.Get("k"))
	require.EqualValues(t, 1, f.DB.Queries.Load())
}

func TestWaitersGetAResultThatIsNotCached(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	// The record would otherwise have to be read within handover.
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if args := trip[0].Args(); runs(trip, commitScript) {
			assert.EqualValues(t, fleet.Millis(fleet.Handover), args[9])
			r, err := fleet.DecodeRecord(args[8].([]byte))
			r.Grace += time.Hour
			args[8], args[9] = r.Encode(), fleet.Millis(fleet.Handover+time.Hour)
			return err
		}
		return nil
	})
	g := fleettest.NewGate()
	first := fleettest.Async(func() string {
		return a.GetWith("k", g.After(fleettest.Returning("once", defter.Options{TTL: -1}, nil)))
	})
	<-g.Reached
	second := fleettest.Async(func() string { return b.Get("k") })
	f.Until("b waits", func() bool { return b.Stats().LeaseWaits == 1 })
	g.Open()
	require.Equal(t, []string{"once", "once"}, []string{<-first, <-second})

	f.DB.Put("k", "anew")
	require.Equal(t, "anew", b.Get("k"))
}

func TestSlowLoadRenewsItsLease(t *testing.T) {
	f := newFleet(t)
	b := f.join()
	f.Config.Lease = 20 * time.Millisecond
	a := f.join()
	// The nth renewal asks for n+1 hours, so each one shows, and none can be late.
	// The tap does not see a script that is sent again after NOSCRIPT.
	require.NoError(t, claimScript.Load(bg, f.redis).Err())
	require.NoError(t, renewScript.Load(bg, f.redis).Err())
	var hours atomic.Int64
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		for i, cmd := range trip { // renewals that queue share a trip
			if runs(trip[i:], claimScript) || runs(trip[i:], renewScript) {
				cmd.Args()[8] = fleet.Millis(time.Duration(hours.Add(1)) * time.Hour)
			}
		}
		return nil
	})
	f.DB.Put("k", "value")
	finish := a.SlowGet("k")
	waiter := fleettest.Async(func() string { return b.Get("k") })
	f.Until("the lease is renewed thrice", func() bool { return f.ttl(f.keys.lease("k")) > 3*time.Hour })
	require.Equal(t, []string{"value", "value"}, []string{finish(), <-waiter})
	require.EqualValues(t, 1, f.DB.Queries.Load())
}

func TestSlowLoadsShareTheirRenewals(t *testing.T) {
	f := newFleet(t)
	f.Config.Lease = 40 * time.Millisecond
	a, g := f.join(), fleettest.NewGate()
	defer g.Open()
	var trips atomic.Int64
	var shared atomic.Bool
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		switch {
		case !runs(trip, renewScript):
		case trips.Add(1) < fleet.MaxRenewing: // which must not hold up the rest
			<-g.Opened
		case len(trip) > 1:
			shared.Store(true)
		}
		return nil
	})
	for i := range 100 {
		go a.GetWith(strconv.Itoa(i), g.After(f.DB.Load))
	}
	f.Until("one pipeline renews several", shared.Load)
}

// A Set does not renew its lease, which a long queue would therefore outlast.
func TestSetDoesNotQueueWhileItHoldsALease(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	for range fleet.MaxCalls - 1 {
		a.Core.Link.Calls <- struct{}{}
	}
	g := fleettest.NewGate()
	defer g.Open()
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if trip[0].Name() == "del" {
			<-g.Opened
		} else { // others join the queue, and will keep their turns
			go a.Delete(bg, "other") //nolint:errcheck // it only takes a turn
			return f.redis.Ping(bg).Err()
		}
		return nil
	})
	ctx, cancel := context.WithTimeout(bg, 30*time.Second)
	defer cancel()
	require.NoError(t, a.Set(ctx, "k", "value", fleettest.Tagged("k")))
}

func TestSetsLeaveTurnsForReads(t *testing.T) {
	f := newFleet(t)
	f.share("k")
	f.directTimeout = -1
	a, g := f.join(), fleettest.NewGate()
	defer g.Open()
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if runs(trip, claimScript) {
			g.Reached <- struct{}{}
			<-g.Opened
		}
		return nil
	})
	for i := range fleet.MaxCalls {
		go a.Set(bg, strconv.Itoa(i), "value", defter.Options{}) //nolint:errcheck // it only takes a turn
	}
	for range fleet.MaxCalls / 2 {
		<-g.Reached
	}
	require.Equal(t, "shared", a.Get("k"))
	require.Empty(t, g.Reached)
}

func TestStormOfDeletesStarvesNoWaiter(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	f.DB.Put("k", "value")
	guard := fleet.Nonce()
	require.NoError(t, f.redis.Set(bg, f.keys.guard(bucketOf("k")), guard, time.Hour).Err())
	a.tap.set(func(context.Context, []redis.Cmder) error { // someone else always has a new lease
		return f.redis.Set(bg, f.keys.lease("k"), guard+fleet.Nonce()+fleet.Nonce(), time.Hour).Err()
	})
	require.Equal(t, "value", a.Get("k"))
	require.EqualValues(t, 1, a.Stats().LeaseWaits)
}

func TestRoundTrips(t *testing.T) {
	t.Parallel()
	eachRead(t, func(t *testing.T, f *rig) {
		a, b := f.join(), f.join()
		keys := strings.Fields("a b c d e f g h i j k l m n o p q r s t u v w x y z")
		echo := func(_ context.Context, keys []string) (map[string]string, error) {
			rows := make(map[string]string)
			for _, key := range keys {
				rows[key] = key
			}
			return rows, nil
		}
		many := func(in *instance) error {
			got, err := in.GetOrLoadMany(bg, keys, echo)
			assert.Len(t, got, len(keys))
			return err
		}
		one := func(key string, opts defter.Options) func(in *instance) error {
			return func(in *instance) error {
				_, err := in.GetOrLoadWith(bg, key, fleettest.Returning("value", opts, nil))
				return err
			}
		}
		for _, step := range []struct {
			name  string
			in    *instance
			do    func(*instance) error
			trips int64
		}{
			{"load", a, one("plain", defter.Options{}), 3},
			{"shared hit", b, one("plain", defter.Options{}), 1},
			{"L1 hit", b, one("plain", defter.Options{}), 0},
			{"tagged load", a, one("tagged", fleettest.Tagged("k")), 5},
			{"tagged shared hit", b, one("tagged", fleettest.Tagged("k")), 2},
			{"bulk load", a, many, 3},
			{"bulk shared hit", b, many, 1},
			{"Set", a, func(in *instance) error { return in.Set(bg, "k", "value", defter.Options{}) }, 3},
			{"Delete", a, func(in *instance) error { return in.Delete(bg, "k") }, 2},
			{"InvalidateTag", a, func(in *instance) error { return in.InvalidateTag(bg, keys...) }, 3},
			{"Clear", a, func(in *instance) error { return in.Clear(bg) }, 2},
		} {
			trips := step.in.tap.count()
			require.NoError(t, step.do(step.in), step.name)
			require.Equal(t, step.trips, trips.Load(), step.name)
		}
	})
}
