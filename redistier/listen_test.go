package redistier

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/redistier/internal/redistest"
)

// These test R3: a missed invalidation cannot leave an L1 stale.

func TestR3ResubscribingDropsL1(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	f.db.put("k", "old")
	f.db.put("loading", "old")
	f.agrees("k")

	b.wire.Set(redistest.Cut)
	f.until("b notices", func() bool { return b.Stats().Degraded })
	finish := b.slowGet("loading")
	for _, key := range []string{"k", "loading"} {
		f.db.put(key, "new")
		require.NoError(t, a.Delete(bg, key))
	}
	require.Equal(t, "old", b.get("k"), "until then it serves from L1")

	b.wire.Set(redistest.None)
	f.settle()
	finish()
	f.agrees("k", "loading")
	require.EqualValues(t, 1, b.Stats().Resyncs)
	require.Zero(t, a.Stats().Resyncs)
}

func TestHeartbeatFindsAHalfOpenSubscription(t *testing.T) {
	f := newFleet(t)
	f.cfg.Heartbeat, f.cfg.Timeout = 10*time.Millisecond, 300*time.Millisecond
	a := f.join()
	// Nothing is announced, so silence is the only sign.
	resyncs := a.Stats().Resyncs
	f.until("it subscribes again", func() bool {
		a.wire.SilenceSubscriptions()
		return a.Stats().Resyncs > resyncs
	})
}

func TestHeartbeatKeepsAQuietSubscription(t *testing.T) {
	f := newFleet(t)
	f.cfg.Heartbeat, f.cfg.Timeout = 10*time.Millisecond, 100*time.Millisecond
	a := f.join()
	f.until("a subscription outlasts its patience", func() bool {
		before := a.Stats()
		time.Sleep(300 * time.Millisecond)
		return !before.Degraded && a.Stats().Errors == before.Errors
	})
}

// loseDelete does to Redis what Delete does, but the announcement reaches no one.
func (f *fleet) loseDelete(key string) {
	require.NoError(f, f.redis.Del(bg, f.keys.record(key)).Err())
	require.NoError(f, f.redis.HIncrBy(bg, f.keys.journal, "sent", 1).Err())
}

func TestR3LostAnnouncementIsNoticed(t *testing.T) {
	for name, c := range map[string]struct {
		heartbeat time.Duration
		lose      func(f *fleet)
	}{
		"by the next one": {time.Hour, func(f *fleet) {
			f.loseDelete("k")
			require.NoError(f, f.members[0].Delete(bg, "other"))
		}},
		"by the heartbeat": {10 * time.Millisecond, func(f *fleet) { f.loseDelete("k") }},
		"with the journal": {10 * time.Millisecond, func(f *fleet) {
			require.NoError(f, f.redis.Del(bg, f.keys.record("k")).Err())
			require.NoError(f, f.redis.Set(bg, f.keys.journal, "garbage", 0).Err())
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.cfg.Heartbeat = c.heartbeat
			f.join()
			f.db.put("k", "old")
			f.agrees("k")
			f.db.put("k", "new")
			c.lose(f)
			f.agrees("k")
		})
	}
}

func TestRollbackClearsTheNamespace(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	f.db.put("k", "old")
	a.get("k")
	record, err := f.redis.Get(bg, f.keys.record("k")).Result()
	require.NoError(t, err)
	f.db.put("k", "new")
	require.NoError(t, a.Delete(bg, "k"))
	f.settle()

	a.wire.Set(redistest.Cut)
	f.until("a notices", func() bool { return a.Stats().Degraded })
	require.NoError(t, f.redis.Set(bg, f.keys.record("k"), record, time.Hour).Err())
	require.NoError(t, f.redis.HIncrBy(bg, f.keys.journal, "sent", -1).Err())
	a.wire.Set(redistest.None)
	f.agrees("k")
}

func TestUnreadableAnnouncementDropsL1(t *testing.T) {
	f := newFleet(t)
	a := f.join()
	f.db.put("k", "value")
	for _, body := range []string{"", "\x02k" + nonce(), "\x01?" + nonce(), "\x01k" + nonce() + "\x09cut"} {
		a.get("k")
		require.NoError(t, announceScript.Run(bg, f.redis, []string{f.keys.journal}, nonce(), f.keys.journal, body).Err())
		f.settle()
		require.False(t, a.holds("k"), "%q", body)
	}
}

func TestPanicInOnRemoveStopsNoInvalidation(t *testing.T) {
	defer slog.SetLogLoggerLevel(slog.SetLogLoggerLevel(slog.LevelError + 1))
	f := fleetOn(t, deploy(t, "single"))
	a := f.join()
	f.localCfg.OnRemove = func(_, value string, _ defter.Cause) {
		if value == "old" {
			panic("in OnRemove")
		}
	}
	b := f.join()
	keys := []string{"x", "y", "z"}
	for _, key := range keys {
		f.db.put(key, "old")
		b.get(key)
		f.db.put(key, "new")
	}
	require.NoError(t, a.invalidate(bg, invalidation{ofKeys, keys}))
	f.agrees(keys...)
}

func TestNewEmptiesL1EvenWhileRedisIsDown(t *testing.T) {
	f := newFleet(t)
	opts := f.Options()
	f.tune(opts)
	redistest.NewWire(opts).Set(redistest.Cut)
	client := redis.NewUniversalClient(opts)
	defer client.Close() //nolint:errcheck // it never connected
	local, err := defter.New(f.localCfg)
	require.NoError(t, err)
	require.NoError(t, local.Set("k", "restored from yesterday"))

	tier, err := New(local, client, f.cfg)
	require.NoError(t, err)
	got, err := tier.GetOrLoad(bg, "k", func(context.Context, string) (string, error) { return "today's", nil })
	require.NoError(t, err)
	require.Equal(t, "today's", got)
	require.NoError(t, tier.Close())
}

func FuzzDecodeAnnouncement(f *testing.F) {
	f.Add([]byte("0123456789abcdef7 \x01kfedcba9876543210\x03key\x00"))
	f.Add([]byte("0123456789abcdef7 \x01afedcba9876543210"))
	f.Fuzz(func(t *testing.T, data []byte) {
		a := decodeAnnouncement(data)
		require.Contains(t, []kind{ofKeys, ofTags, ofAll}, a.kind)
		if a.kind != ofAll {
			require.Len(t, a.sender, tokenSize)
			require.Len(t, a.at.id, tokenSize)
		}
	})
}
