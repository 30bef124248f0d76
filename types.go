package defter

import (
	"context"

	"github.com/defter/defter/internal/erased"
)

// An adapter does for the engine what needs the types of keys and values: it calls the user's functions, and makes
// objects that hold a key or a value in their own allocation. Its methods keep no pointer that they are given.
type adapter interface {
	size(key, value erased.Ptr) int64
	guard(key erased.Ptr) bool
	onRemove(key, value erased.Ptr, cause Cause)

	// load and loadMany call a loader of a request, and set the values of the loads.
	load(ctx context.Context, loader any, l *load) (opts Options, hasOptions bool, err error)
	loadMany(ctx context.Context, loader any, c *call) ([]answer, error)
	keys(c *call) any // a []K

	newCall() *call
	newLoad() *load
	newWatch() *watch
}

// typed is the adapter of a Cache[K, V]. No field of a Cache has this type, so only a package that calls New compiles it.
type typed[K comparable, V any] struct{ cfg *Config[K, V] }

func (t *typed[K, V]) size(key, value erased.Ptr) int64 {
	return t.cfg.Size(*erased.At[K](key), *erased.At[V](value))
}

func (t *typed[K, V]) guard(key erased.Ptr) bool { return t.cfg.Guard(*erased.At[K](key)) }

func (t *typed[K, V]) onRemove(key, value erased.Ptr, cause Cause) {
	t.cfg.OnRemove(*erased.At[K](key), *erased.At[V](value), cause)
}

func (*typed[K, V]) load(ctx context.Context, loader any, l *load) (opts Options, hasOptions bool, err error) {
	key, value := *erased.At[K](l.Key.Ptr), erased.At[V](l.value)
	if plain, ok := loader.(Loader[K, V]); ok {
		*value, err = plain(ctx, key)
		return opts, false, err
	}
	*value, opts, err = loader.(LoaderWith[K, V])(ctx, key)
	return opts, true, err
}

func (t *typed[K, V]) loadMany(ctx context.Context, loader any, c *call) (answers []answer, err error) {
	var values map[K]V
	var loaded map[K]Loaded[V]
	plain, isPlain := loader.(BulkLoader[K, V])
	if isPlain {
		values, err = plain(ctx, t.keys(c).([]K))
	} else {
		loaded, err = loader.(BulkLoader[K, Loaded[V]])(ctx, t.keys(c).([]K))
	}
	answers = make([]answer, c.len())
	for i := range answers {
		a, key := &answers[i], *erased.At[K](c.load(i).Key.Ptr)
		value, ok := values[key]
		if with, found := loaded[key]; found {
			value, ok, a.err, a.opts = with.Value, true, with.Err, with.Options
		}
		if !ok {
			a.err, a.unanswered = ErrNotFound, err != nil
		}
		*erased.At[V](c.load(i).value), a.hasOptions = value, !isPlain
	}
	if t.cfg.OnRemove != nil {
		c.unasked = t.unasked(c, values, loaded)
	}
	return answers, err
}

// unasked queues for OnRemove the values that a bulk loader returned for keys that are not the call's.
func (t *typed[K, V]) unasked(c *call, values map[K]V, loaded map[K]Loaded[V]) *removals {
	asked := make(map[K]bool, c.len())
	for _, key := range t.keys(c).([]K) {
		asked[key] = true
	}
	m := c.e.newMutation()
	discard := func(key K, value V) {
		if !asked[key] {
			m.queueValue(erased.To(&erased.Var[K]{V: key}), erased.To(&erased.Var[V]{V: value}), Deleted)
		}
	}
	for key, value := range values {
		discard(key, value)
	}
	for key, with := range loaded {
		if with.Err == nil {
			discard(key, with.Value)
		}
	}
	return m.removals
}

func (*typed[K, V]) keys(c *call) any {
	keys := make([]K, c.len())
	for i := range keys {
		keys[i] = *erased.At[K](c.load(i).Key.Ptr)
	}
	return keys
}

// vars are the variables of a key and its value.
type vars[K comparable, V any] struct {
	key   erased.Var[K]
	value erased.Var[V]
	_     byte // so that no pointer to an empty value lies past the allocation
}

func (*typed[K, V]) newCall() *call {
	c := new(struct {
		call call
		vars vars[K, V]
	})
	c.call.first.Key.Ptr, c.call.first.value = erased.To(&c.vars.key), erased.To(&c.vars.value)
	return &c.call
}

func (*typed[K, V]) newLoad() *load {
	l := new(struct {
		load load
		vars vars[K, V]
	})
	l.load.Key.Ptr, l.load.value = erased.To(&l.vars.key), erased.To(&l.vars.value)
	return &l.load
}

func (*typed[K, V]) newWatch() *watch {
	w := new(struct {
		key   erased.Var[K]
		watch watch
	})
	w.watch.Key.Ptr = erased.To(&w.key)
	return &w.watch
}
