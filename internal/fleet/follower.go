package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/access"
)

// A Follower keeps a local cache in step with a fleet's writes, however they reach it. It applies
// invalidations, bounds what is served while none can arrive, and counts. It knows of no server.
type Follower struct {
	Keys      *KeyNames
	Following atomic.Bool     // announcements arrive as they should
	Life      context.Context // ends at Stop
	Workers   sync.WaitGroup  // the goroutines that Wait waits for

	pkg     string // begins each error
	l1      access.Cache
	stats   counters
	vouched atomic.Pointer[time.Time] // L1 reflects every write that had returned by then
	end     context.CancelFunc
}

// followed has the access.Cache of each Follower that has not stopped.
var followed sync.Map

// Init takes a *defter.Cache, which may have no other Follower until Stop.
func (f *Follower) Init(pkg string, local any) error {
	f.pkg, f.l1 = pkg, access.Of(local)
	keys, _ := f.l1.Types()
	var err error
	f.Keys, err = newKeyNames(keys)
	if err != nil {
		return fmt.Errorf("%s: %w", pkg, err)
	}
	other, taken := followed.LoadOrStore(f.l1, f)
	if taken {
		return fmt.Errorf("%s: the local cache is already in use by %s, and their entries would mix; give each a cache of its own", pkg, other.(*Follower).pkg)
	}
	f.Life, f.end = context.WithCancel(context.Background())
	f.vouched.Store(new(time.Now()))
	return nil
}

// Stop ends Life, and frees the local cache for another Follower.
func (f *Follower) Stop() {
	f.end()
	followed.CompareAndDelete(f.l1, f)
}

// Wait waits for the Workers, up to a limit: one may be stuck in a read, or be the caller by way of OnRemove.
func (f *Follower) Wait(limit time.Duration) {
	ctx, stopped := context.WithTimeout(context.Background(), limit)
	go func() {
		f.Workers.Wait()
		stopped()
	}()
	<-ctx.Done()
}

// unknownTags marks an L1 entry whose tags could not be read from the server. It goes with any tag.
const unknownTags = "\x00defter: unknown tags"

// Apply invalidates in L1. A name that is no key's empties it.
func (f *Follower) Apply(inv Invalidation) {
	switch inv.Kind {
	case OfKeys:
		for _, name := range inv.Names {
			key, ok := f.Keys.Key(name)
			if !ok {
				f.l1.Clear()
				return
			}
			f.l1.Delete(key)
		}
	case OfTags:
		f.l1.InvalidateTag(append(slices.Clip(inv.Names), unknownTags))
	case OfAll:
		f.l1.Clear()
	}
}

// ApplyUnattended is Apply where there is no caller for a panic in OnRemove to reach.
func (f *Follower) ApplyUnattended(inv Invalidation) {
	if inv.Kind == OfKeys && len(inv.Names) > 1 {
		for name := range slices.Chunk(inv.Names, 1) { // so that one panic spares no other key
			f.ApplyUnattended(Invalidation{Kind: OfKeys, Names: name})
		}
		return
	}
	defer f.logPanic()
	f.Apply(inv)
}

// DropL1 empties L1, and supersedes its loads.
func (f *Follower) DropL1() { f.ApplyUnattended(Invalidation{Kind: OfAll}) }

func (f *Follower) logPanic() {
	if r := recover(); r != nil {
		slog.Error(f.pkg+": OnRemove panicked", "panic", r, "stack", string(debug.Stack()))
	}
}
