package linearizability

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"

	"github.com/stretchr/testify/assert"

	"github.com/defter/defter"
)

const tag = "tag"

var errSave = errors.New("the save failed")

// A call is one use of the cache. Its start time serves as the value that no other call writes.
type call struct {
	*recorder
	key    int
	start  int64
	tagged bool
	fails  bool // its function declines, its loader finds nothing, or its save fails
}

// calls lists what a client does, and how many times in a hundred.
var calls = []struct {
	weight int
	make   func(call)
}{
	{22, call.get}, {8, call.set}, {13, call.delete}, {5, call.deleteIf}, {8, call.update}, {5, call.setIfAbsent},
	{2, call.clear}, {5, call.invalidateTag}, {3, call.restore}, {6, call.writeThrough},
	{8, call.getOrLoad}, {5, call.getOrLoadVia}, {5, call.getOrLoadMany}, {5, call.refresh},
}

// call makes one random call.
func (r *recorder) call(key int, random *rand.Rand) {
	dice := random.IntN(100)
	for _, kind := range calls {
		dice -= kind.weight
		if dice < 0 {
			kind.make(call{r, key, r.now(), random.IntN(2) == 0, random.IntN(4) == 0})
			return
		}
	}
}

func (c call) value() int { return int(c.start) }

func (c call) options() defter.Options {
	if c.tagged {
		return defter.Options{Tags: []string{tag}}
	}
	return defter.Options{}
}

// writes returns the event of a step that stores the call's value.
func (c call) writes(m method) event { return event{method: m, wrote: c.value(), tagged: c.tagged} }

func (c call) get() {
	saw, _ := c.cache.Get(c.key)
	c.record(c.key, c.start, event{method: get, saw: saw})
}

func (c call) set() {
	assert.NoError(c.t, c.cache.SetWith(c.key, c.value(), c.options()))
	c.record(c.key, c.start, c.writes(set))
}

func (c call) delete() {
	c.record(c.key, c.start, event{method: remove, found: c.cache.Delete(c.key)})
}

func (c call) deleteIf() {
	e := event{method: decline}
	value, deleted := c.cache.DeleteIf(c.key, func(value int) bool {
		e.saw = value
		runtime.Gosched()
		return !c.fails
	})
	if deleted {
		e = event{method: deleteIf, saw: value}
	} else if !c.fails {
		e.saw = absent // a value that matched, and then left
	}
	c.record(c.key, c.start, e)
}

func (c call) update() {
	e := event{method: update, wrote: c.value()}
	if c.fails {
		e.method = decline
	}
	_, err := c.cache.Update(c.key, func(old int, _ bool) (int, bool) {
		e.saw = old
		runtime.Gosched() // lets other writers in, even on one core
		return e.wrote, !c.fails
	})
	assert.NoError(c.t, err)
	c.record(c.key, c.start, e)
}

func (c call) setIfAbsent() {
	e := event{method: setIfAbsent, wrote: c.value()}
	actual, loaded, err := c.cache.SetIfAbsent(c.key, c.value())
	assert.NoError(c.t, err)
	if loaded {
		e.saw = actual
	}
	c.record(c.key, c.start, e)
}

func (c call) clear() {
	if c.clears {
		c.cache.Clear()
		c.recordAll(c.start, event{method: clearAll})
	}
}

func (c call) invalidateTag() {
	c.cache.InvalidateTag(tag)
	c.recordAll(c.start, event{method: tagOutdates})
	c.recordAll(c.start, event{method: tagDeletes})
}

func (c call) writeThrough() {
	begins := c.writes(saveBegins)
	var failure error
	if c.fails {
		begins, failure = event{method: saveBegins}, errSave
	}
	var returned int64
	err := c.cache.WriteThroughWith(c.t.Context(), c.key, c.value(), c.options(), func(context.Context, int, int) error {
		c.record(c.key, c.start, begins)
		runtime.Gosched()
		returned = c.now()
		return failure
	})
	assert.ErrorIs(c.t, err, failure)
	c.record(c.key, returned, event{method: saveOutdates})
	c.record(c.key, returned, event{method: saveEnds})
}

// A prelude is a stream that runs a function when it is read, and has no bytes.
type prelude func()

func (run prelude) Read([]byte) (int, error) {
	run()
	return 0, io.EOF
}

func (c call) restore() {
	if !c.restoring.TryLock() {
		return
	}
	defer c.restoring.Unlock()
	donor, err := defter.New(defter.Config[int, int]{MaxEntries: watchedKeys, TTL: c.cache.Config().TTL})
	if !assert.NoError(c.t, err) {
		return
	}
	for key := range watchedKeys {
		assert.NoError(c.t, donor.SetWith(key, c.value(), c.options()))
	}
	var data bytes.Buffer
	assert.NoError(c.t, donor.Save(&data))

	start := c.now()
	var reading int64
	err = c.cache.Restore(io.MultiReader(prelude(func() {
		c.recordAll(start, c.writes(restoreBegins))
		runtime.Gosched()
		reading = c.now()
	}), &data))
	if !c.clears { // Clear stops it with an error
		assert.NoError(c.t, err)
	}
	c.recordAll(reading, event{method: restoreEnds})
}

// A loader records the loads of one call.
type loader struct {
	call
	begins   method
	returned [watchedKeys]int64 // for each key that it was asked for
}

// loader always tags "not found", which would otherwise count as carrying any tag.
func (c call) loader(begins method) *loader {
	c.tagged = c.tagged || c.fails
	return &loader{call: c, begins: begins}
}

func (l *loader) step(m method) event {
	e := l.writes(m)
	if l.fails {
		e.wrote = -e.wrote
	}
	return e
}

func (l *loader) load(_ context.Context, key int) (int, defter.Options, error) {
	if l.returned[key] == 0 { // or else a quick loader has passed
		l.record(key, l.start, l.step(l.begins))
	}
	runtime.Gosched()
	l.returned[key] = l.now()
	if l.fails {
		return 0, l.options(), defter.ErrNotFound
	}
	return l.value(), l.options(), nil
}

// end records the end of the key's load, if there was one, and returns what the caller saw.
func (l *loader) end(key, value int, err error) (saw int) {
	if l.returned[key] != 0 {
		l.record(key, l.returned[key], l.step(loadEnds))
	}
	if errors.Is(err, defter.ErrNotFound) {
		return notFound
	}
	assert.NoError(l.t, err)
	return value
}

func (l *loader) answer(key, value int, err error) {
	l.record(key, l.start, event{method: getOrLoad, saw: l.end(key, value, err)})
}

func (c call) getOrLoad() {
	l := c.loader(loadBegins)
	e, err := c.cache.GetOrLoadWith(c.t.Context(), c.key, l.load)
	l.answer(c.key, e.Value, err)
}

func (c call) getOrLoadVia() {
	l := c.loader(loadBegins)
	quick := func(ctx context.Context, key int) (int, defter.Options, error) {
		value, opts, err := l.load(ctx, key)
		if c.start%2 == 0 {
			err = errors.ErrUnsupported
		}
		return value, opts, err
	}
	e, err := c.cache.GetOrLoadVia(c.t.Context(), c.key, quick, l.load)
	l.answer(c.key, e.Value, err)
}

func (c call) getOrLoadMany() {
	l, keys := c.loader(loadBegins), []int{c.key, (c.key + 1) % watchedKeys}
	entries, err := c.cache.GetOrLoadManyWith(c.t.Context(), keys, func(ctx context.Context, keys []int) (map[int]defter.Loaded[int], error) {
		loaded := map[int]defter.Loaded[int]{}
		for _, key := range keys {
			value, opts, err := l.load(ctx, key)
			loaded[key] = defter.Loaded[int]{Value: value, Options: opts, Err: err}
		}
		return loaded, nil
	})
	for _, key := range keys {
		if e, found := entries[key]; found {
			l.answer(key, e.Value, err)
		} else {
			l.answer(key, notFound, err)
		}
	}
}

func (c call) refresh() {
	l := c.loader(refreshBegins)
	e, err := c.cache.RefreshWith(c.t.Context(), c.key, l.load)
	assert.Equal(c.t, max(l.step(loadEnds).wrote, notFound), l.end(c.key, e.Value, err), "what Refresh returned")
}
