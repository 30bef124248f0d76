package sched

import (
	"context"
	"os"
	"os/signal"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/clock"
)

// reused panics if any of its methods is called.
type reused struct {
	_ int
	context.Context
}

func TestValuesOutlastALoan(t *testing.T) {
	type key string
	ctx := context.WithValue(context.WithoutCancel(&reused{}), key("first"), 1)
	ctx = context.WithValue(ctx, key("hidden"), 2)
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	ctx, stop := signal.NotifyContext(context.WithoutCancel(ctx), os.Interrupt)
	defer stop()
	ctx, cancelCause := context.WithCancelCause(ctx)
	defer cancelCause(nil)
	loan := Lend(context.WithValue(ctx, key("hidden"), 3))
	loan.End()

	assert.Equal(t, 1, loan.Value(key("first")))
	assert.Equal(t, 3, loan.Value(key("hidden")))
	for _, absent := range []any{key("other"), "first", nil, []int{1}} {
		assert.Nil(t, loan.Value(absent))
	}
	<-loan.Done()
	assert.Equal(t, context.Canceled, loan.Err())
}

func TestACycleIsRefusedOrBroken(t *testing.T) {
	var a, b, c Node
	b.Batch = "b"
	ab, _ := a.Await(&b, nil)
	_, ok := b.Await(&c, nil)
	require.True(t, ok)
	_, ok = c.Await(&a, nil)
	assert.False(t, ok)

	ab.End()
	var heldUp any
	a.Await(&b, func(batch any) bool { heldUp = batch; return true })
	_, ok = c.Await(&a, nil)
	assert.True(t, ok)
	assert.Equal(t, "b", heldUp)
	assert.Zero(t, a.waits.Len())
}

// A keyRunner loads the key that it is.
type keyRunner uint64

func (keyRunner) Run()               {}
func (keyRunner) Abort(error)        {}
func (k keyRunner) Hashes() []uint64 { return []uint64{uint64(k)} }

func TestOnlyARepeatedKeyWalksTheEnclosingJobs(t *testing.T) {
	s, visits := New(clock.New(false), 1, 1, time.Hour), 0
	var parent *Node
	encloses := func(key uint64) bool {
		return s.Encloses(parent, key, func(r Runner) bool { visits++; return r == keyRunner(key) })
	}
	jobs := make([]Job, 100)
	for key := range uint64(len(jobs)) {
		require.False(t, encloses(key))
		jobs[key].Init(t.Context(), s, keyRunner(key), key, Detached)
		jobs[key].Attach(parent)
		parent = &jobs[key].Node
	}
	assert.Zero(t, visits)
	assert.True(t, encloses(0))

	for i := range jobs {
		jobs[i].End(0, Uncounted)
	}
	assert.Empty(t, s.nesting)
}
