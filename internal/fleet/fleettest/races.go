package fleettest

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

// R2 tests that a slow load on one instance never undoes a write on another.
func R2(t *testing.T, newFleet Maker) {
	run(t, newFleet,
		rewriteSupersedesAnEarlierLoad,
		rewriteUndoesNoLaterWrite,
		overlappingWriteThroughsLeaveNoOldValue,
		writeReachesEveryInstance,
		writeSparesOtherKeys,
		slowLoadIsTurnedAway,
		slowRefreshIsTurnedAway,
		writeAtEveryStepOfALoad,
		loadAtEveryStepOfAWrite,
	)
}

func writeReachesEveryInstance(t *testing.T, newFleet Maker) {
	EachWrite(t, func(t *testing.T, write func(*Instance, string, string) error) {
		f := newFleet(t)
		a, _ := f.Join(), f.Join()
		f.Agrees("k") // as not found
		for _, value := range []string{"first", "second"} {
			require.NoError(t, write(a, "k", value))
			require.Equal(t, value, a.Get("k"), "the writer need not wait")
			f.Agrees("k")
		}
	})
}

func writeSparesOtherKeys(t *testing.T, newFleet Maker) {
	f := newFleet(t)
	a, b := f.Join(), f.Join()
	f.DB.Put("k", "value")
	f.DB.Put("cached", "value")
	b.Get("cached")
	finish := b.SlowGet("k")
	require.NoError(t, a.Delete(bg, "other"))
	require.NoError(t, a.InvalidateTag(bg, TagOf("other")))
	require.NoError(t, a.Set(bg, "other", "value", Tagged("other")))
	f.Settle()
	finish()

	require.True(t, a.Holds("other") && b.Holds("cached") && b.Holds("k"))
	f.Agrees("k", "cached")
	require.Equal(t, "value", b.Get("other"))
	require.EqualValues(t, 2, f.DB.Queries.Load())
}

// The loading instance hears nothing until its load has ended, so the server alone must turn it away.
func slowLoadIsTurnedAway(t *testing.T, newFleet Maker) {
	single := func(in *Instance, key string, load defter.LoaderWith[string, string]) { in.GetWith(key, load) }
	bulk := func(in *Instance, key string, load defter.LoaderWith[string, string]) {
		_, _ = in.GetOrLoadManyWith(bg, []string{key}, InBulk(load))
	}
	EachWrite(t, func(t *testing.T, write func(*Instance, string, string) error) {
		f := newFleet(t)
		a, b := f.Join(), f.Join()
		for key, c := range map[string]struct {
			row  string
			read func(*Instance, string, defter.LoaderWith[string, string])
		}{"single": {"old", single}, "single absent": {"", single}, "bulk": {"old", bulk}, "bulk absent": {"", bulk}} {
			f.DB.Put(key, c.row)
			g := NewGate()
			var reader sync.WaitGroup
			reader.Go(func() { c.read(b, key, g.After(f.DB.Load)) })
			<-g.Reached
			b.Wire.Set(Deaf)
			require.NoError(t, write(a, key, "new"))
			g.Open()
			reader.Wait()

			require.Equal(t, "new", b.Get(key), key)
			b.Wire.Set(None)
			f.Agrees(key)
		}
	})
}

func slowRefreshIsTurnedAway(t *testing.T, newFleet Maker) {
	EachWrite(t, func(t *testing.T, write func(*Instance, string, string) error) {
		f := newFleet(t)
		a := f.Join()
		f.LocalConfig.StaleWhileRevalidate = time.Hour
		b := f.Join()
		f.DB.Put("k", "old")
		b.GetWith("k", expired("k", "old"))

		g := NewGate()
		_, err := b.GetOrLoad(bg, "k", Plain(g.After(f.DB.Load))) // which must keep the tag
		require.NoError(t, err)
		<-g.Reached
		require.NoError(t, write(a, "k", "new"))
		g.Open()
		f.Until("the refresh has ended", func() bool { return b.Local.Stats().Loads == 2 })
		f.Settle()
		require.False(t, b.Holds("k"))
		a.Local.Delete("k")
		require.Equal(t, "new", a.Get("k"))
	})
}

func writeAtEveryStepOfALoad(t *testing.T, newFleet Maker) {
	EachWrite(t, func(t *testing.T, write func(*Instance, string, string) error) {
		f := newFleet(t)
		a, b := f.Join(), f.Join()
		for _, kind := range []string{"cold", "shared"} {
			for n, more := int64(1), true; more; n++ {
				key := kind + strconv.FormatInt(n, 10)
				if f.DB.Put(key, "old"); kind == "shared" {
					a.Get(key)
				}
				more = Interleave(b, n, func() { b.Get(key) }, func() { assert.NoError(t, write(a, key, "new")) })
				f.Agrees(key)
			}
		}
	})
}

func loadAtEveryStepOfAWrite(t *testing.T, newFleet Maker) {
	EachWrite(t, func(t *testing.T, write func(*Instance, string, string) error) {
		f := newFleet(t)
		a, b := f.Join(), f.Join()
		// read returns when the key is loaded, or a Set's lease is in the way.
		read := func(in *Instance, key string) {
			in.Local.Delete(key)
			waits := in.Stats().LeaseWaits
			got := Async(func() string { return in.Get(key) })
			for len(got) == 0 && in.Stats().LeaseWaits == waits {
				time.Sleep(time.Millisecond)
			}
		}
		for name, prepare := range map[string]func(key string) (other func()){
			"a slow load ends": func(key string) func() {
				finish := b.SlowGet(key)
				return func() { finish() }
			},
			"another reads": func(key string) func() {
				b.Get(key)
				return func() { time.Sleep(5 * time.Millisecond); read(b, key) } // time to hear a hasty announcement
			},
			"the writer reads": func(key string) func() {
				b.Get(key)
				return func() { read(a, key) }
			},
		} {
			for n, more := int64(1), true; more; n++ {
				key := name + strconv.FormatInt(n, 10)
				f.DB.Put(key, "old")
				other := sync.OnceFunc(prepare(key))
				more = Interleave(a, n, func() { assert.NoError(t, write(a, key, "new")) }, other)
				other()
				f.Agrees(key)
			}
		}
	})
}
