// Package observe tells a cache's observers of its misses and loads. Every kind of cache in this module uses it.
package observe

import (
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/erased"
)

// An observer is a defter.Observer without its type. Either function may be nil.
type observer struct {
	miss func(key erased.Ptr)
	load func(keys any, took time.Duration, err error)
}

// A List has the observers of one type of key. It is safe for concurrent use, and the zero List is empty.
type List struct {
	mu  sync.Mutex   // orders edits
	all atomic.Value // a []*observer, which is copied on write
}

// Add adds an observer, until stop is called. Either function may be nil.
func Add[K comparable](l *List, miss func(K), load func([]K, time.Duration, error)) (stop func()) {
	o := new(observer)
	if miss != nil {
		o.miss = func(key erased.Ptr) { miss(*erased.At[K](key)) }
	}
	if load != nil {
		o.load = func(keys any, took time.Duration, err error) { load(keys.([]K), took, err) }
	}
	return l.add(o)
}

func (l *List) observers() []*observer {
	all, _ := l.all.Load().([]*observer)
	return all
}

func (l *List) add(o *observer) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all.Store(append(slices.Clip(l.observers()), o))
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.all.Store(slices.DeleteFunc(slices.Clone(l.observers()), func(other *observer) bool { return other == o }))
	}
}

// WantsMisses reports whether Miss would call anything.
func (l *List) WantsMisses() bool {
	return slices.ContainsFunc(l.observers(), func(o *observer) bool { return o.miss != nil })
}

// WantsLoads reports whether Load would call anything.
func (l *List) WantsLoads() bool {
	return slices.ContainsFunc(l.observers(), func(o *observer) bool { return o.load != nil })
}

// Miss takes a key that observers may keep. The caller holds no lock.
func (l *List) Miss(key erased.Ptr) {
	for _, o := range l.observers() {
		if o.miss != nil {
			func() {
				defer LogPanic("Observer.Miss")
				o.miss(key.Lend())
			}()
		}
	}
}

// Load takes a slice of keys. The caller holds no lock.
func (l *List) Load(keys any, took time.Duration, err error) {
	for _, o := range l.observers() {
		if o.load != nil {
			func() {
				defer LogPanic("Observer.Load")
				o.load(keys, took, err)
			}()
		}
	}
}

// LogPanic is deferred around a callback whose panic would have no caller to reach.
func LogPanic(callback string) {
	if value := recover(); value != nil {
		slog.Error("defter: "+callback+" panicked", "panic", value, "stack", string(debug.Stack()))
	}
}
