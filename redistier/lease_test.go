package redistier

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier/internal/redistest"
)

// These test R1: one load per key across the fleet.

func TestR1ColdKeyIsLoadedOnce(t *testing.T) {
	for name, row := range map[string]string{"found": "value", "not found": ""} {
		t.Run(name, func(t *testing.T) {
			const instances, callers = 8, 1000
			f := newFleet(t)
			f.db.put("k", row)
			for range instances {
				f.join()
			}
			g := newGate()
			var wg sync.WaitGroup
			for _, in := range f.members {
				for range callers {
					wg.Go(func() { assert.Equal(t, row, in.getWith("k", g.after(f.db.load))) })
				}
			}
			f.until("every instance waits or loads", func() bool {
				var busy uint64
				for _, in := range f.members {
					busy += in.Stats().LeaseWaits + in.Stats().Loads
				}
				return busy >= instances
			})
			g.open()
			wg.Wait()

			late := f.join()
			require.Equal(t, row, late.get("k"))
			require.EqualValues(t, 1, f.db.queries.Load())
			require.Equal(t, Stats{SharedHits: 1}, late.Stats())
		})
	}
}

func TestLoadThatEndsBetweenReadAndClaimIsUsed(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	f.db.put("k", "value")
	b.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if runs(trip, claimScript) {
			a.get("k")
		}
		return nil
	})
	require.Equal(t, "value", b.get("k"))
	require.EqualValues(t, 1, f.db.queries.Load())
}

func TestWaitersGetAResultThatIsNotCached(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	// The record would otherwise have to be read within handover.
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if args := trip[0].Args(); runs(trip, commitScript) {
			assert.EqualValues(t, millis(handover), args[8])
			r, err := decodeRecord(args[7].([]byte))
			r.grace += time.Hour
			args[7], args[8] = r.encode(), millis(handover+time.Hour)
			return err
		}
		return nil
	})
	g := newGate()
	first := async(func() string { return a.getWith("k", g.after(returning("once", defter.Options{TTL: -1}, nil))) })
	<-g.reached
	second := async(func() string { return b.get("k") })
	f.until("b waits", func() bool { return b.Stats().LeaseWaits == 1 })
	g.open()
	require.Equal(t, []string{"once", "once"}, []string{<-first, <-second})

	f.db.put("k", "anew")
	require.Equal(t, "anew", b.get("k"))
}

func TestR1AnotherTakesOverFromADeadHolder(t *testing.T) {
	f := newFleet(t)
	b := f.join()
	f.cfg.Lease = 100 * time.Millisecond
	a := f.join()
	f.db.put("k", "old")
	finish := a.slowGet("k")
	a.wire.Set(redistest.Cut)

	f.db.put("k", "new")
	require.Equal(t, "new", b.get("k"))

	// It was only cut off, and what it loaded stays out.
	a.wire.Set(redistest.None)
	f.settle()
	require.Equal(t, "old", finish())
	f.agrees("k")
}

func TestSlowLoadRenewsItsLease(t *testing.T) {
	f := newFleet(t)
	b := f.join()
	f.cfg.Lease = 20 * time.Millisecond
	a := f.join()
	// The nth renewal asks for n+1 hours, so each one shows, and none can be late.
	// The tap does not see a script that is sent again after NOSCRIPT.
	require.NoError(t, claimScript.Load(bg, f.redis).Err())
	require.NoError(t, renewScript.Load(bg, f.redis).Err())
	var hours atomic.Int64
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if runs(trip, claimScript) || runs(trip, renewScript) {
			trip[0].Args()[7] = millis(time.Duration(hours.Add(1)) * time.Hour)
		}
		return nil
	})
	f.db.put("k", "value")
	finish := a.slowGet("k")
	waiter := async(func() string { return b.get("k") })
	f.until("the lease is renewed thrice", func() bool { return f.ttl(f.keys.lease("k")) > 3*time.Hour })
	require.Equal(t, []string{"value", "value"}, []string{finish(), <-waiter})
	require.EqualValues(t, 1, f.db.queries.Load())
}

func TestSlowLoadsShareTheirRenewals(t *testing.T) {
	f := newFleet(t)
	f.cfg.Lease = 40 * time.Millisecond
	a, g := f.join(), newGate()
	defer g.open()
	var trips atomic.Int64
	var shared atomic.Bool
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		switch {
		case !runs(trip, renewScript):
		case trips.Add(1) < maxRenewing: // which must not hold up the rest
			<-g.opened
		case len(trip) > 1:
			shared.Store(true)
		}
		return nil
	})
	for i := range 100 {
		go a.getWith(strconv.Itoa(i), g.after(f.db.load))
	}
	f.until("one pipeline renews several", shared.Load)
}

// A Set does not renew its lease, which a long queue would therefore outlast.
func TestSetDoesNotQueueWhileItHoldsALease(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	for range maxCalls - 1 {
		a.link.calls <- struct{}{}
	}
	g := newGate()
	defer g.open()
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if trip[0].Name() == "del" {
			<-g.opened
		} else { // others join the queue, and will keep their turns
			go a.Delete(bg, "other") //nolint:errcheck // it only takes a turn
			return f.redis.Ping(bg).Err()
		}
		return nil
	})
	ctx, cancel := context.WithTimeout(bg, 30*time.Second)
	defer cancel()
	require.NoError(t, a.Set(ctx, "k", "value", tagged("k")))
}

func TestSetsLeaveTurnsForReads(t *testing.T) {
	f := newFleet(t)
	f.share("k")
	f.cfg.DirectTimeout = -1
	a, g := f.join(), newGate()
	defer g.open()
	a.tap.set(func(_ context.Context, trip []redis.Cmder) error {
		if runs(trip, claimScript) {
			g.reached <- struct{}{}
			<-g.opened
		}
		return nil
	})
	for i := range maxCalls {
		go a.Set(bg, strconv.Itoa(i), "value", defter.Options{}) //nolint:errcheck // it only takes a turn
	}
	for range maxCalls / 2 {
		<-g.reached
	}
	require.Equal(t, "shared", a.get("k"))
	require.Empty(t, g.reached)
}

func TestLoadThatComesToNothingFreesItsLease(t *testing.T) {
	endings := map[string]func(a *instance){
		"error": func(*instance) {},
		"panic": func(*instance) { panic("in the loader") },
		"hang":  func(a *instance) { _ = a.local.Close(); <-a.fleet.Context().Done() },
		"Close": func(a *instance) { _ = a.Close(); <-a.fleet.Context().Done() },
	}
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			a, b := f.join(), f.join()
			f.db.put("k", "value")
			g := newGate()
			go a.getWith("k", func(ctx context.Context, key string) (string, defter.Options, error) {
				value, opts, err := g.after(returning("", defter.Options{}, errSource))(ctx, key)
				end(a)
				return value, opts, err
			})
			<-g.reached
			waiter := async(func() string { return b.get("k") })
			f.until("b waits", func() bool { return b.Stats().LeaseWaits == 1 })
			g.open()
			require.Equal(t, "value", <-waiter)
		})
	}
}

func TestLateHolderLeavesItsSuccessorsLease(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	f.db.put("k", "old")
	finishA := a.slowGet("k")
	f.db.put("k", "new")
	require.NoError(t, b.Delete(bg, "k"))
	finishB := b.slowGet("k")
	finishA()
	finishB()
	require.Equal(t, "new", f.join().get("k"))
	require.EqualValues(t, 2, f.db.queries.Load())
}

func TestStormOfDeletesStarvesNoWaiter(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	f.db.put("k", "value")
	guard := nonce()
	require.NoError(t, f.redis.Set(bg, f.keys.guard(bucketOf("k")), guard, time.Hour).Err())
	a.tap.set(func(context.Context, []redis.Cmder) error { // someone else always has a new lease
		return f.redis.Set(bg, f.keys.lease("k"), guard+nonce()+nonce(), time.Hour).Err()
	})
	require.Equal(t, "value", a.get("k"))
	require.EqualValues(t, 1, a.Stats().LeaseWaits)
}

func TestOverlappingBatchesLoadEachKeyOnce(t *testing.T) {
	f := newFleet(t)
	const instances, batch, shift = 4, 20, 5
	var keys []string
	for i := range batch + shift*(instances-1) {
		if keys = append(keys, strconv.Itoa(i)); i%4 != 0 {
			f.db.put(keys[i], "row "+keys[i])
		}
	}
	for range instances {
		f.join()
	}
	var wg sync.WaitGroup
	for i, in := range f.members {
		wg.Go(func() {
			mine := keys[i*shift:][:batch]
			got, err := in.GetOrLoadManyWith(bg, append(mine[:1:1], mine...), inBulk(f.db.load))
			assert.NoError(t, err)
			assert.Len(t, got, batch*3/4)
			for _, key := range mine {
				assert.Equal(t, f.db.row(key), got[key].Value)
			}
		})
	}
	wg.Wait()
	require.EqualValues(t, len(keys), f.db.queries.Load())
}

func TestRoundTrips(t *testing.T) {
	t.Parallel()
	eachRead(t, func(t *testing.T, f *fleet) {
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
				_, err := in.GetOrLoadWith(bg, key, returning("value", opts, nil))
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
			{"tagged load", a, one("tagged", tagged("k")), 5},
			{"tagged shared hit", b, one("tagged", tagged("k")), 2},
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

func TestBatchKeepsWhatItHasWhenTheLoaderFails(t *testing.T) {
	f := newFleet(t)
	f.localCfg.ErrorBackoff = time.Hour
	a, b := f.join(), f.join()
	f.db.put("shared", "from Redis")
	f.db.put("failed", "later")
	a.get("shared")
	a.get("absent")

	got, err := b.GetOrLoadMany(bg, []string{"absent", "shared", "loaded", "failed"}, func(_ context.Context, keys []string) (map[string]string, error) {
		assert.ElementsMatch(t, []string{"loaded", "failed"}, keys)
		return map[string]string{"loaded": "from the loader", "unasked": "ignored"}, errSource
	})
	require.ErrorIs(t, err, errSource)
	require.Equal(t, map[string]string{"shared": "from Redis", "loaded": "from the loader"}, got)
	require.Equal(t, "from the loader", a.get("loaded"))
	require.Equal(t, "later", a.get("failed"))
	require.Equal(t, fmt.Sprint("error: ", errSource), b.get("failed"))
	require.Empty(t, b.get("absent"))
}
