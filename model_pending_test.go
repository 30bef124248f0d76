package defter

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A pendingCall is a load, a save or a Restore that is held up in user code, while other commands run.
type pendingCall struct {
	keys  []int
	began time.Time
	ended chan struct{}

	mu     sync.Mutex
	pauses []*userPause // guarded by mu

	// What happened meanwhile.
	overruled   map[int]bool
	invalidated []string
	cleared     bool
}

// A userPause is one call of a loader, a save or a reader.
type userPause struct {
	keys   []int
	resume func()
}

// begin makes the call on another goroutine, and returns once it has ended or paused. The call's user
// code pauses by calling pause with the keys that it was given.
func (m *machine) begin(t *rapid.T, keys []int, call func(ctx context.Context, pause func(keys ...int))) *pendingCall {
	p := &pendingCall{keys: keys, began: time.Now(), ended: make(chan struct{}), overruled: map[int]bool{}}
	ctx := t.Context() // its end frees the goroutines of a test that has failed
	go func() {
		defer close(p.ended)
		call(ctx, func(keys ...int) {
			paused, resume := context.WithCancel(ctx)
			p.mu.Lock()
			p.pauses = append(p.pauses, &userPause{keys, resume})
			p.mu.Unlock()
			<-paused.Done()
		})
	}()
	synctest.Wait()
	m.pending = p
	return p
}

// meanwhile runs a few commands that do not wait for the pending call.
func (m *machine) meanwhile(t *rapid.T) {
	commands := map[string]func(*rapid.T){
		"Get": m.Get, "SetWith": m.SetWith, "SetIfAbsent": m.SetIfAbsent, "Update": m.Update, "Fill": m.Fill,
		"Delete": m.Delete, "DeleteIf": m.DeleteIf, "DeleteMany": m.DeleteMany, "InvalidateTag": m.invalidateTag, "Wait": m.Wait,
	}
	names := rapid.SampledFrom(slices.Sorted(maps.Keys(commands)))
	m.checkDepartures(t)
	for range rapid.IntRange(0, 2).Draw(t, "commands meanwhile") {
		commands[names.Draw(t, "meanwhile")](t)
		m.Check(t)
	}
}

// release lets the paused code return, and waits for what follows from it.
func (p *userPause) release() {
	p.resume()
	synctest.Wait()
}

// finish is release for a call that pauses once.
func (m *machine) finish(t *rapid.T) {
	require.Len(t, m.pending.pauses, 1)
	m.pending.pauses[0].release()
	m.end(t)
}

func (m *machine) end(t *rapid.T) {
	select {
	case <-m.pending.ended:
		m.pending = nil
	default:
		t.Fatalf("the call has not returned")
	}
}

// overrule notes a write to the key. p may be nil.
func (p *pendingCall) overrule(key int) {
	if p != nil {
		p.overruled[key] = true
	}
}

// outdated reports whether something that happened meanwhile keeps the call from storing a result.
func (p *pendingCall) outdated(key int, tags []string) bool {
	invalidated := func(tag string) bool { return slices.Contains(p.invalidated, tag) }
	return p.cleared || p.overruled[key] || slices.ContainsFunc(tags, invalidated)
}
