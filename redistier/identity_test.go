package redistier

import (
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/fleet"
	"github.com/defter/defter/internal/fleet/fleettest"
)

// touchAsEarlierRelease does to the journal what a heartbeat of such a release does.
func (f *rig) touchAsEarlierRelease() {
	require.NoError(f, f.redis.PExpire(bg, f.keys.journal, 30*24*time.Hour).Err())
}

// shareAsEarlierRelease gives the key a record whose tokens have no identity.
func (f *rig) shareAsEarlierRelease(key, value string) {
	a := f.join()
	require.NoError(f, a.Set(bg, key, value, fleettest.Tagged(key)))
	require.NoError(f, a.Close())
	r, err := fleet.DecodeRecord(f.Record(key))
	require.NoError(f, err)
	copy(r.Guard[:], fleet.Nonce())
	r.Tokens[0] = fleet.Nonce()
	f.Overwrite(key, r.Encode())
	require.NoError(f, f.redis.Set(bg, f.keys.guard(bucketOf(key)), r.Guard[:], time.Hour).Err())
	require.NoError(f, f.redis.Set(bg, f.keys.tag(r.Tags[0]), r.Tokens[0], time.Hour).Err())
	f.touchAsEarlierRelease()
	f.Members = nil
}

// No instance that heard the write is left to tell.
func TestR2RestartUndoesNoWrite(t *testing.T) {
	for writer, share := range map[string]func(f *rig, key string){
		"this release":    func(f *rig, key string) { require.NoError(f, f.join().Set(bg, key, "old", fleettest.Tagged(key))) },
		"earlier release": func(f *rig, key string) { f.shareAsEarlierRelease(key, "old") },
	} {
		for read, directTimeout := range map[string]time.Duration{"direct": time.Minute, "over the link": -1} {
			t.Run(writer+"/"+read, func(t *testing.T) {
				f := realFleet(t, "single")
				f.directTimeout = directTimeout
				share(f, "k")
				share(f, "served")
				a := f.join()
				require.Equal(t, "old", a.Get("served"))
				snapshot, err := f.Primaries[0].Snapshot()
				require.NoError(t, err)
				f.DB.Put("k", "new")
				require.NoError(t, a.Delete(bg, "k"))
				for _, in := range f.Members {
					require.NoError(t, in.Close())
				}
				f.Members = nil

				require.NoError(t, f.Primaries[0].RestartFrom(snapshot))
				require.NotEmpty(t, f.Record("k"))
				f.join()
				f.join()
				f.Agrees("k")
				require.EqualValues(t, 1, f.DB.Queries.Load())
			})
		}
	}
}

// nameOn returns a name whose keys lie on the first primary, or one whose keys do not.
func (f *rig) nameOn(first bool, prefix string) string {
	for i := 0; ; i++ {
		name := prefix + strconv.Itoa(i)
		if _, err := f.Primaries[0].Do("EXISTS", f.keys.record(name)); (err == nil) == first {
			return name
		}
	}
}

// The shard holds a record, and the tag of a record on another shard, but not the journal.
func TestR2FailoverOfAnyShardUndoesNoWrite(t *testing.T) {
	f := realFleet(t, "cluster")
	f.Config.Namespace, f.Config.Timeout, f.heartbeat = f.nameOn(false, "shop"), 0, 0
	f.keys = newKeyspace(f.Config.Namespace)
	key, tag, member := f.nameOn(true, "key"), f.nameOn(true, "tag"), f.nameOn(false, "member")
	a, b := f.join(), f.join()
	f.Until("the replica has the record and the tag", func() bool {
		_ = a.Set(bg, key, "old", defter.Options{})
		_ = a.Set(bg, member, "old", defter.Options{Tags: []string{tag}})
		f.Settle()
		return len(scan(t, f.Replica, f.keys.record(key)))+len(scan(t, f.Replica, f.keys.tag(tag))) == 2
	})
	f.cutReplica()
	f.DB.Put(key, "new")
	f.DB.Put(member, "new")
	f.Until("both are invalidated", func() bool { return a.Delete(bg, key) == nil && a.InvalidateTag(bg, tag) == nil })
	f.Settle()
	f.Primaries[0].Kill()

	require.NoError(t, f.Replica.Await("role:master", "INFO", "replication"))
	f.Until("the new primary answers", func() bool { return b.Delete(bg, tag) == nil && a.Delete(bg, tag) == nil })
	f.Agrees(key, member)
}

// The reader has no reason to miss the node that is down.
func TestR3WritesAreAnnouncedWhileAnotherShardIsDown(t *testing.T) {
	f := realFleet(t, "cluster")
	f.configure("CONFIG", "SET", "cluster-require-full-coverage", "no")
	f.Config.Namespace, f.Config.Timeout = f.nameOn(false, "shop"), time.Second
	lost, key := f.nameOn(true, "key"), f.nameOn(false, "key")
	a, b := f.join(), f.join()
	f.DB.Put(key, "old")
	f.Agrees(key)
	f.Replica.Kill()
	f.Primaries[0].Kill()
	require.ErrorIs(t, a.Delete(bg, lost), ErrPending)
	f.DB.Put(key, "new")
	require.ErrorIs(t, a.Delete(bg, key), ErrPending)
	f.Until("the reader has the new value", func() bool { return b.Get(key) == "new" })
}

func TestPauseOfRedisKeepsL1(t *testing.T) {
	f := realFleet(t, "single")
	f.Config.Timeout, f.heartbeat = 0, 0
	a := f.join()
	f.DB.Put("k", "value")
	f.Agrees("k")
	require.NoError(t, f.Primaries[0].Freeze())
	f.Until("it gives up its subscription", func() bool { return !a.Core.Following.Load() })
	require.NoError(t, f.Primaries[0].Thaw())
	f.Settle()
	require.True(t, a.Holds("k"))
	require.Zero(t, a.Stats().Resyncs)
}

func TestUserWithFewerRights(t *testing.T) {
	for name, rules := range map[string][]any{"no channels": {"resetchannels"}, "no INFO": {"allchannels", "-info"}} {
		t.Run(name, func(t *testing.T) {
			f := realFleet(t, "single")
			f.configure(append([]any{"ACL", "SETUSER", "cache", "on", ">secret", "~*", "+@all"}, rules...)...)
			tune := f.tune
			f.tune = func(opts *redis.UniversalOptions) {
				tune(opts)
				opts.Username, opts.Password = "cache", "secret"
			}
			f.exercise()
			for _, in := range f.Members {
				stats := in.Stats()
				require.Zero(t, stats.Errors+stats.Resyncs, stats.LastError)
			}
			f.share("k")
			require.True(t, f.join().readsDirectly(bg, "k"))
		})
	}
}

func TestWorksUnderFIPS(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(os.Args[0], "-test.run", "TestNewRefusesPointerKeys")
	cmd.Env = append(os.Environ(), "GODEBUG=fips140=only")
	if *program != "" { // miniredis needs SHA-1 itself
		cmd.Args = []string{os.Args[0], "-test.run", "TestChangedKeyType", "-server", *program}
	}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}
