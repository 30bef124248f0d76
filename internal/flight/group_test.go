package flight

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/registry"
)

const timeout = time.Minute

func newGroup(slots int) *Group { return New(clock.New(true), 2, slots, timeout) }

// A job is a call whose loader takes a time, whatever its context says.
type job struct {
	Call
	takes time.Duration
	ran   atomic.Bool
	err   error // set before it is finished
}

func newJob(ctx context.Context, g *Group, mode Mode, takes time.Duration) *job {
	j := &job{takes: takes}
	j.Init(ctx, g, j, uint64(takes/time.Second), mode)
	return j
}

func (j *job) Run() {
	j.ran.Store(true)
	time.Sleep(j.takes)
	first := j.End(j.group.clock.Now(), Succeeded)
	if first {
		j.Finish()
	}
}

func (j *job) Abort(reason error) {
	j.err = reason
	j.Finish()
}

// launch has a goroutine do what the maker of a call must, and returns once that is blocked.
func (j *job) launch(parent *Node) *job {
	go func() {
		j.Attach(parent)
		defer j.Detach()
		j.Submit()
		j.RunInline()
		j.WaitOwn()
	}()
	synctest.Wait()
	return j
}

// await waits as another caller does.
func (j *job) await(ctx context.Context) error {
	var w Waiter
	defer w.Leave()
	joined := w.Join(nil, &j.Call)
	if !joined {
		return errors.New("cycle")
	}
	j.Wait(ctx)
	if !j.Finished() {
		return ctx.Err()
	}
	return j.err
}

// bubble runs a test on a fake clock, and lets the loaders that it leaves behind return.
func bubble(t *testing.T, test func(t *testing.T, began time.Time)) {
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(24 * time.Hour)
		test(t, time.Now())
	})
}

func TestCallsTakeSlotsInTurn(t *testing.T) {
	for _, mode := range []Mode{Detached, Inline} {
		bubble(t, func(t *testing.T, began time.Time) {
			g := newGroup(2)
			var jobs []*job
			for range 6 {
				jobs = append(jobs, newJob(t.Context(), g, mode, time.Second).launch(nil))
			}
			assert.Equal(t, Stats{Running: 2, Queued: 4}, g.Stats())
			for i, j := range jobs {
				require.NoError(t, j.await(t.Context()))
				assert.Equal(t, time.Duration(1+i/2)*time.Second, time.Since(began))
			}
			synctest.Wait()
			assert.Equal(t, Stats{Ended: 6, Time: 6 * time.Second}, g.Stats())
			assert.Zero(t, g.slots.Load())
		})
	}
}

func TestAQueuedCallIsDroppedWithItsLastCaller(t *testing.T) {
	bubble(t, func(t *testing.T, _ time.Time) {
		g := newGroup(1)
		newJob(t.Context(), g, Detached, time.Second).launch(nil)
		maker, makerLeaves := context.WithCancel(t.Context())
		waiter, waiterLeaves := context.WithCancel(t.Context())
		j := newJob(maker, g, Detached, time.Second).launch(nil)
		go func() { _ = j.await(waiter) }()
		synctest.Wait()

		makerLeaves()
		synctest.Wait()
		assert.Equal(t, 1, g.Stats().Queued)
		waiterLeaves()
		synctest.Wait()
		assert.Equal(t, ErrAbandoned, j.await(t.Context()))

		background := newJob(t.Context(), g, Background, time.Second)
		background.Submit()
		assert.Equal(t, ErrAbandoned, background.await(t.Context()))
		time.Sleep(time.Hour)
		assert.False(t, j.ran.Load() || background.ran.Load())
	})
}

func TestALoadersOwnCallNeedsNoSlot(t *testing.T) {
	bubble(t, func(t *testing.T, _ time.Time) {
		g := newGroup(1)
		outer := newJob(t.Context(), g, Detached, time.Second).launch(nil)
		queued := newJob(t.Context(), g, Detached, time.Second).launch(nil)
		assert.True(t, newJob(outer, g, Detached, time.Second).launch(NodeOf(outer)).ran.Load())
		assert.False(t, queued.ran.Load())

		var w Waiter
		defer w.Leave()
		require.True(t, w.Join(NodeOf(outer), &queued.Call))
		synctest.Wait()
		assert.True(t, queued.ran.Load())
		assert.False(t, new(Waiter).Join(NodeOf(queued), &outer.Call), "they would wait for each other")
	})
}

func TestTheTimeoutRunsFromTheStartAndFreesTheSlot(t *testing.T) {
	bubble(t, func(t *testing.T, began time.Time) {
		g := newGroup(1)
		jobs := []*job{
			newJob(t.Context(), g, Detached, time.Hour).launch(nil),
			newJob(t.Context(), g, Detached, time.Hour+time.Second).launch(nil), // in the other lane
		}
		time.Sleep(time.Second)
		assert.Equal(t, time.Second, g.Stats().Oldest)
		for i, j := range jobs {
			assert.Equal(t, context.DeadlineExceeded, j.await(t.Context()))
			assert.Equal(t, time.Duration(1+i)*timeout, time.Since(began))
			assert.Equal(t, context.DeadlineExceeded, j.Err())
		}
		time.Sleep(2 * time.Hour)
		assert.Equal(t, Stats{Ended: 2, Failed: 2, Time: 2 * timeout}, g.Stats(), "a loader that returns late counts once")
	})
}

func TestCloseEndsEveryCall(t *testing.T) {
	bubble(t, func(t *testing.T, began time.Time) {
		g := newGroup(1)
		running := newJob(t.Context(), g, Detached, time.Second).launch(nil)
		queued := newJob(t.Context(), g, Inline, time.Second).launch(nil)
		g.Close()
		later := newJob(t.Context(), g, Detached, time.Second).launch(nil)
		for _, j := range []*job{running, queued, later} {
			assert.Equal(t, ErrClosed, j.await(t.Context()))
			assert.Equal(t, j == running, j.ran.Load())
		}
		assert.Equal(t, context.Canceled, running.Err())
		assert.Zero(t, time.Since(began))
		assert.Zero(t, g.Stats())
	})
}

func TestOnlyAnInlineCallEndsWithItsCaller(t *testing.T) {
	for mode, want := range map[Mode]struct {
		err   error
		after time.Duration
	}{Inline: {ErrAbandoned, time.Second}, Detached: {nil, 10 * time.Second}} {
		bubble(t, func(t *testing.T, began time.Time) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			g := newGroup(1)
			assert.Equal(t, want.err, newJob(ctx, g, mode, 10*time.Second).launch(nil).await(t.Context()))
			assert.Equal(t, want.after, time.Since(began))
			assert.Zero(t, g.slots.Load())
		})
	}
}

func TestAQuickCallHasNoSlotAndIsTimedOnceItIsAwaited(t *testing.T) {
	bubble(t, func(t *testing.T, began time.Time) {
		g := newGroup(1)
		hung, passed := newJob(t.Context(), g, Detached, 0), newJob(t.Context(), g, Detached, time.Second)
		hung.BeginQuick()
		passed.BeginQuick()
		time.Sleep(time.Hour)
		assert.Zero(t, g.Stats())

		require.True(t, passed.PassQuick())
		assert.NoError(t, passed.launch(nil).await(t.Context()))
		assert.Equal(t, time.Second, passed.Took())

		assert.Equal(t, context.DeadlineExceeded, hung.await(t.Context()))
		assert.Equal(t, time.Hour+time.Second+timeout, time.Since(began))
		assert.False(t, hung.PassQuick())
	})
}

func TestASupersededFlightLeavesItsSuccessorAlone(t *testing.T) {
	var r Registry
	add := func(key int, load string) *Flight {
		f := &Flight{Entry: registry.Entry{Key: keyOf(key)}}
		r.Add(f, load, new(Call))
		return f
	}
	old, other := add(1, "old"), add(2, "other")
	r.Supersede(intKeys, keyOf(1))
	assert.False(t, old.Registered())
	assert.Nil(t, r.Get(intKeys, keyOf(1)))

	successor := add(1, "new")
	r.Remove(old)
	assert.Equal(t, "new", r.Get(intKeys, keyOf(1)))
	assert.True(t, other.Registered())

	r.SupersedeAll()
	assert.False(t, successor.Registered() || other.Registered())
	assert.Zero(t, r.Len())
}
