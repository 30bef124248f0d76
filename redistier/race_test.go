package redistier

import (
	"context"
	"slices"
	"strconv"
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

// These test R2: a slow load on one instance never undoes a write on another.

func TestWriteReachesEveryInstance(t *testing.T) {
	eachWrite(t, func(t *testing.T, write func(*instance, string, string) error) {
		f := newFleet(t)
		a, _ := f.join(), f.join()
		f.agrees("k") // as not found
		for _, value := range []string{"first", "second"} {
			require.NoError(t, write(a, "k", value))
			require.Equal(t, value, a.get("k"), "the writer need not wait")
			f.agrees("k")
		}
	})
}

func TestWriteSparesOtherKeys(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	f.db.put("k", "value")
	f.db.put("cached", "value")
	b.get("cached")
	finish := b.slowGet("k")
	require.NoError(t, a.Delete(bg, "other"))
	require.NoError(t, a.InvalidateTag(bg, tagOf("other")))
	require.NoError(t, a.Set(bg, "other", "value", tagged("other")))
	f.settle()
	finish()

	require.True(t, a.holds("other") && b.holds("cached") && b.holds("k"))
	f.agrees("k", "cached")
	require.Equal(t, "value", b.get("other"))
	require.EqualValues(t, 2, f.db.queries.Load())
}

// The loading instance hears nothing until its load has ended, so Redis alone must turn it away.
func TestR2SlowLoadIsTurnedAway(t *testing.T) {
	single := func(in *instance, key string, load defter.LoaderWith[string, string]) { in.getWith(key, load) }
	bulk := func(in *instance, key string, load defter.LoaderWith[string, string]) {
		_, _ = in.GetOrLoadManyWith(bg, []string{key}, inBulk(load))
	}
	eachWrite(t, func(t *testing.T, write func(*instance, string, string) error) {
		f := newFleet(t)
		a, b := f.join(), f.join()
		for key, c := range map[string]struct {
			row  string
			read func(*instance, string, defter.LoaderWith[string, string])
		}{"single": {"old", single}, "single absent": {"", single}, "bulk": {"old", bulk}, "bulk absent": {"", bulk}} {
			f.db.put(key, c.row)
			g := newGate()
			var reader sync.WaitGroup
			reader.Go(func() { c.read(b, key, g.after(f.db.load)) })
			<-g.reached
			b.wire.Set(redistest.Deaf)
			require.NoError(t, write(a, key, "new"))
			g.open()
			reader.Wait()

			require.Equal(t, "new", b.get(key), key)
			b.wire.Set(redistest.None)
			f.agrees(key)
		}
	})
}

func TestSlowRefreshIsTurnedAway(t *testing.T) {
	eachWrite(t, func(t *testing.T, write func(*instance, string, string) error) {
		f := newFleet(t)
		a := f.join()
		f.localCfg.RefreshBefore = 2 * f.cfg.TTL
		b := f.join()
		f.db.put("k", "old")
		b.get("k")

		g := newGate()
		_, err := b.GetOrLoad(bg, "k", plain(g.after(f.db.load))) // which must keep the tag
		require.NoError(t, err)
		<-g.reached
		require.NoError(t, write(a, "k", "new"))
		g.open()
		f.until("the refresh has ended", func() bool { return b.local.Stats().Loads == 2 })
		f.settle()
		require.False(t, b.holds("k"))
		a.local.Delete("k")
		require.Equal(t, "new", a.get("k"))
	})
}

// interleave runs op, and runs other just before op's nth round trip. It reports whether there was one.
func interleave(in *instance, n int64, op, other func()) bool {
	var trips atomic.Int64
	in.tap.set(func(context.Context, []redis.Cmder) error {
		if trips.Add(1) == n {
			other()
		}
		return nil
	})
	op()
	in.tap.clear()
	return trips.Load() >= n
}

func TestR2WriteAtEveryStepOfALoad(t *testing.T) {
	eachWrite(t, func(t *testing.T, write func(*instance, string, string) error) {
		f := newFleet(t)
		a, b := f.join(), f.join()
		for _, kind := range []string{"cold", "shared"} {
			for n, more := int64(1), true; more; n++ {
				key := kind + strconv.FormatInt(n, 10)
				if f.db.put(key, "old"); kind == "shared" {
					a.get(key)
				}
				more = interleave(b, n, func() { b.get(key) }, func() { assert.NoError(t, write(a, key, "new")) })
				f.agrees(key)
			}
		}
	})
}

func TestLoadAtEveryStepOfAWrite(t *testing.T) {
	eachWrite(t, func(t *testing.T, write func(*instance, string, string) error) {
		f := newFleet(t)
		a, b := f.join(), f.join()
		// read returns when the key is loaded, or a Set's lease is in the way.
		read := func(in *instance, key string) {
			in.local.Delete(key)
			waits := in.Stats().LeaseWaits
			got := async(func() string { return in.get(key) })
			for len(got) == 0 && in.Stats().LeaseWaits == waits {
				time.Sleep(time.Millisecond)
			}
		}
		for name, prepare := range map[string]func(key string) (other func()){
			"a slow load ends": func(key string) func() {
				finish := b.slowGet(key)
				return func() { finish() }
			},
			"another reads": func(key string) func() {
				b.get(key)
				return func() { time.Sleep(5 * time.Millisecond); read(b, key) } // time to hear a hasty announcement
			},
			"the writer reads": func(key string) func() {
				b.get(key)
				return func() { read(a, key) }
			},
		} {
			for n, more := int64(1), true; more; n++ {
				key := name + strconv.FormatInt(n, 10)
				f.db.put(key, "old")
				other := sync.OnceFunc(prepare(key))
				more = interleave(a, n, func() { assert.NoError(t, write(a, key, "new")) }, other)
				other()
				f.agrees(key)
			}
		}
	})
}

func TestWriteAtEveryStepOfASet(t *testing.T) {
	eachWrite(t, func(t *testing.T, write func(*instance, string, string) error) {
		f := newFleet(t)
		a, b := f.join(), f.join()
		// A write before the first round trip would simply be the earlier of the two.
		for n, more := int64(2), true; more; n++ {
			key := strconv.FormatInt(n, 10)
			f.db.put(key, "old")
			more = interleave(b, n,
				func() { assert.NoError(t, b.Set(bg, key, "old", tagged(key))) },
				func() { assert.NoError(t, write(a, key, "new")) })
			f.agrees(key)
		}
	})
}

// A client resends a command whose reply was lost, and a stalled connection delivers at any time.
func TestCommandsThatArriveAgainUndoNothing(t *testing.T) {
	eachWrite(t, func(t *testing.T, write func(*instance, string, string) error) {
		f := newFleet(t)
		f.cfg.Lease = time.Second // a claim that arrives again holds the key this long
		a, b := f.join(), f.join()
		var sent [][]any
		var mu sync.Mutex
		b.tap.set(func(_ context.Context, trip []redis.Cmder) error {
			mu.Lock()
			defer mu.Unlock()
			for _, cmd := range trip {
				sent = append(sent, slices.Clone(cmd.Args()))
			}
			return nil
		})
		f.db.put("k", "old")
		b.get("k")
		require.NoError(t, b.Set(bg, "k", "old", tagged("k")))
		b.tap.clear()
		require.NoError(t, write(a, "k", "new"))

		mu.Lock()
		defer mu.Unlock()
		for _, args := range sent {
			require.NoError(t, f.redis.Do(bg, args...).Err())
		}
		require.NoError(t, f.redis.Del(bg, f.keys.lease("k")).Err())
		f.agrees("k")
	})
}

func TestLoadFailsItsTagCheckWhenTheJournalIsLost(t *testing.T) {
	f := newFleet(t)
	a, b := f.join(), f.join()
	f.db.put("k", "old")
	finish := b.slowGet("k")
	f.db.put("k", "new")
	require.NoError(t, a.InvalidateTag(bg, tagOf("k")))
	require.NoError(t, f.redis.Del(bg, f.keys.journal).Err())
	finish()
	require.Equal(t, "new", a.get("k"))
}
