package flight

import (
	"context"
	"os"
	"os/signal"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/registry"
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

func TestOnlyAContextOfKnownTypesLasts(t *testing.T) {
	for base, want := range map[context.Context]bool{context.Background(): true, context.TODO(): true, &reused{}: false} {
		ctx, cancel := context.WithTimeout(WithNode(context.WithoutCancel(base), nil), time.Hour)
		assert.Equal(t, want, Lasts(base))
		assert.Equal(t, want, Lasts(ctx))
		cancel()
	}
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

var intKeys = erased.KeysOf[int]()

func keyOf(n int) erased.Key { return intKeys.Key(erased.To(&erased.Var[int]{V: n})) }

func TestOnlyARepeatedKeyWalksTheEnclosingCalls(t *testing.T) {
	g := New(clock.New(false), 1, 1, time.Hour)
	var parent *Node
	var flights Registry
	calls := make([]Call, 100)
	for n := range calls {
		require.False(t, g.Encloses(parent, intKeys, keyOf(n)))
		require.Empty(t, g.nestingCalls(intKeys, keyOf(n)))
		calls[n].Init(t.Context(), g, nil, 0, Detached)
		flights.Add(&Flight{Entry: registry.Entry{Key: keyOf(n)}}, n, &calls[n])
		calls[n].Attach(parent)
		parent = &calls[n].Node
	}
	assert.True(t, g.Encloses(parent, intKeys, keyOf(0)))

	for i := range calls {
		calls[i].End(0, Uncounted)
	}
	assert.Empty(t, g.nesting)
}
