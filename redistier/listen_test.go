package redistier

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
)

func TestR3ResubscribingCatchesUp(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	f.DB.Put("k", "old")
	f.DB.Put("loading", "old")
	f.DB.Put("untouched", "value")
	f.Agrees("k", "untouched")

	b.Wire.Set(fleettest.Cut)
	f.Until("b notices", func() bool { return b.Stats().Degraded })
	finish := b.SlowGet("loading")
	for _, key := range []string{"k", "loading"} {
		f.DB.Put(key, "new")
		require.NoError(t, a.Delete(bg, key))
	}
	require.Equal(t, "old", b.Get("k"), "until then it serves from L1")

	b.Wire.Set(fleettest.None)
	f.Settle()
	finish()
	f.Agrees("k", "loading")
	require.True(t, b.Holds("untouched"))
	require.Zero(t, b.Stats().Resyncs)
}

func TestR3GapThatTheLogLacksEmptiesL1(t *testing.T) {
	for name, write := range map[string]func(f *rig, a *instance){
		"a long announcement": func(f *rig, a *instance) { require.NoError(f, a.Delete(bg, strings.Repeat("n", maxLogged))) },
		"an entry that was overwritten": func(f *rig, a *instance) {
			require.NoError(f, a.Delete(bg, "first"))
			require.NoError(f, f.redis.HIncrBy(bg, f.keys.journal, "sent", logLength-1).Err())
			require.NoError(f, a.Delete(bg, "last"))
			require.EqualValues(f, "4097 ", f.redis.HGet(bg, f.keys.journal, "log:1").Val()[:5])
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			a, b := f.join(), f.join()
			f.DB.Put("k", "value")
			f.Agrees("k")
			b.Wire.Set(fleettest.Cut)
			write(f, a)
			b.Wire.Set(fleettest.None)
			f.Settle()
			require.False(t, b.Holds("k"))
			require.EqualValues(t, 1, b.Stats().Resyncs)
		})
	}
}

func TestHeartbeatFindsAHalfOpenSubscription(t *testing.T) {
	f := newFleet(t)
	f.heartbeat, f.Config.Timeout = 10*time.Millisecond, 300*time.Millisecond
	a := f.join()
	// Nothing is announced, so silence is the only sign.
	errs := a.Stats().Errors
	f.Until("it subscribes again", func() bool {
		a.Wire.SilenceSubscriptions()
		return a.Stats().Errors > errs
	})
}

func TestHeartbeatKeepsAQuietSubscription(t *testing.T) {
	f := newFleet(t)
	f.heartbeat, f.Config.Timeout = 10*time.Millisecond, 100*time.Millisecond
	a := f.join()
	f.Until("a subscription outlasts its patience", func() bool {
		before := a.Stats()
		time.Sleep(300 * time.Millisecond)
		return !before.Degraded && a.Stats().Errors == before.Errors
	})
}

func TestR3InstanceThatCannotSubscribeFollowsWrites(t *testing.T) {
	fleettest.EachWrite(t, func(t *testing.T, write func(*fleettest.Instance, string, string) error) {
		f := newFleet(t)
		a := f.join()
		f.heartbeat, f.Config.Timeout = 10*time.Millisecond, time.Second
		b := f.Start(fleettest.Deaf)
		f.DB.Put("k", "old")
		f.Until("it keeps L1 while nothing is written", func() bool {
			b.Get("k")
			time.Sleep(5 * f.heartbeat)
			return f.CaughtUp(b) && b.Holds("k")
		})
		require.NoError(t, write(a.Instance, "k", "new"))
		f.Until("it has the new value", func() bool { return b.Get("k") == "new" })
		require.True(t, b.Stats().Degraded)
	})
}

// loseDelete does to Redis what Delete does, but the announcement reaches no one.
func (f *rig) loseDelete(key string) {
	require.NoError(f, f.redis.Del(bg, f.keys.record(key)).Err())
	require.NoError(f, f.redis.HIncrBy(bg, f.keys.journal, "sent", 1).Err())
}

func TestR3LostAnnouncementIsNoticed(t *testing.T) {
	for name, c := range map[string]struct {
		heartbeat time.Duration
		lose      func(f *rig)
	}{
		"by the next one": {time.Hour, func(f *rig) {
			f.loseDelete("k")
			require.NoError(f, f.Members[0].Delete(bg, "other"))
		}},
		"by the heartbeat": {10 * time.Millisecond, func(f *rig) { f.loseDelete("k") }},
		"with the journal": {10 * time.Millisecond, func(f *rig) {
			require.NoError(f, f.redis.Del(bg, f.keys.record("k")).Err())
			require.NoError(f, f.redis.Set(bg, f.keys.journal, "garbage", 0).Err())
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.heartbeat = c.heartbeat
			f.join()
			f.DB.Put("k", "old")
			f.Agrees("k")
			f.DB.Put("k", "new")
			c.lose(f)
			f.Agrees("k")
		})
	}
}

func TestRollbackClearsTheNamespace(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	f.DB.Put("k", "old")
	a.Get("k")
	record, err := f.redis.Get(bg, f.keys.record("k")).Result()
	require.NoError(t, err)
	f.DB.Put("k", "new")
	require.NoError(t, a.Delete(bg, "k"))
	f.Settle()

	a.Wire.Set(fleettest.Cut)
	f.Until("a notices", func() bool { return a.Stats().Degraded })
	require.NoError(t, f.redis.Set(bg, f.keys.record("k"), record, time.Hour).Err())
	require.NoError(t, f.redis.HIncrBy(bg, f.keys.journal, "sent", -1).Err())
	a.Wire.Set(fleettest.None)
	f.Agrees("k")
}

func TestUnreadableAnnouncementDropsL1(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	f.DB.Put("k", "value")
	for _, body := range []string{"", "\x03k" + fleet.Nonce(), "\x02k" + fleet.Nonce(), "\x01?" + fleet.Nonce(), "\x01k" + fleet.Nonce() + "\x09cut"} {
		a.Get("k")
		require.NoError(t, announceScript.Run(bg, f.redis, []string{f.keys.journal}, fleet.Nonce(), "", f.keys.journal, body).Err())
		f.Settle()
		require.False(t, a.Holds("k"), "%q", body)
	}
}
