package defter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A script is a source that has its answers ready, and pauses before it gives them. Its methods are
// the kinds of loader.
type script[K comparable] struct {
	keys    numbering[K]
	answers map[int]Loaded[item]
	pause   func(keys ...int)
}

func (s script[K]) answer(key K) Loaded[item] { return s.answers[s.keys.number(key)] }

func (s script[K]) loadWith(_ context.Context, key K) (item, Options, error) {
	s.pause(s.keys.number(key))
	a := s.answer(key)
	return a.Value, a.Options, a.Err
}

func (s script[K]) load(ctx context.Context, key K) (item, error) {
	value, _, err := s.loadWith(ctx, key)
	return value, err
}

// quick answers for half of the values, and passes on the rest.
func (s script[K]) quick(ctx context.Context, key K) (item, Options, error) {
	if a := s.answer(key); a.Value.ID%2 == 0 || errors.Is(a.Err, errDown) {
		return item{}, Options{}, errors.ErrUnsupported
	}
	return s.loadWith(ctx, key)
}

func (s script[K]) loadManyWith(_ context.Context, keys []K) (map[K]Loaded[item], error) {
	s.pause(s.keys.numbers(keys)...)
	answers := map[K]Loaded[item]{}
	for _, number := range s.keys.numbers(keys) {
		answers[s.keys[number]] = s.answers[number]
	}
	return answers, nil
}

func (s script[K]) loadMany(_ context.Context, keys []K) (values map[K]item, err error) {
	s.pause(s.keys.numbers(keys)...)
	values = map[K]item{}
	for _, key := range keys {
		if a := s.answer(key); a.Err == nil {
			values[key] = a.Value
		} else if errors.Is(a.Err, errDown) {
			err = a.Err
		}
	}
	return values, err
}

type itemEntries[K comparable] = map[K]Entry[K, item]

// A loadMethod is a loading method of Cache, in the shape of GetOrLoadManyWith.
type loadMethod[K comparable] struct {
	plain   bool // its loader gives no options, and it returns values alone
	bulk    bool
	via     bool // it has a quick loader, which Stats.Loading leaves out
	refresh bool // it loads whatever the cache holds
	call    func(ctx context.Context, keys []K, s script[K]) (itemEntries[K], error)
}

func singleLoad[K comparable](get func(context.Context, K, LoaderWith[K, item]) (Entry[K, item], error)) loadMethod[K] {
	return loadMethod[K]{call: func(ctx context.Context, keys []K, s script[K]) (itemEntries[K], error) {
		return entriesOf(get(ctx, keys[0], s.loadWith))
	}}
}

func plainLoad[K comparable](get func(context.Context, K, Loader[K, item]) (item, error)) loadMethod[K] {
	return loadMethod[K]{plain: true, call: func(ctx context.Context, keys []K, s script[K]) (itemEntries[K], error) {
		value, err := get(ctx, keys[0], s.load)
		return entriesOf(Entry[K, item]{Key: keys[0], Value: value}, err)
	}}
}

func entriesOf[K comparable](e Entry[K, item], err error) (itemEntries[K], error) {
	if err != nil {
		return nil, err
	}
	return itemEntries[K]{e.Key: e}, nil
}

func (m *machine[K]) GetOrLoad(t *rapid.T) {
	if rapid.Bool().Draw(t, "with options") {
		m.load(t, singleLoad(m.cache.GetOrLoadWith))
	} else {
		m.load(t, plainLoad(m.cache.GetOrLoad))
	}
}

func (m *machine[K]) GetOrLoadVia(t *rapid.T) {
	m.load(t, loadMethod[K]{via: true, call: func(ctx context.Context, keys []K, s script[K]) (itemEntries[K], error) {
		return entriesOf(m.cache.GetOrLoadVia(ctx, keys[0], s.quick, s.loadWith))
	}})
}

func (m *machine[K]) Refresh(t *rapid.T) {
	method := plainLoad(m.cache.Refresh)
	if rapid.Bool().Draw(t, "with options") {
		method = singleLoad(m.cache.RefreshWith)
	}
	method.refresh = true
	m.load(t, method)
}

func (m *machine[K]) GetOrLoadMany(t *rapid.T) {
	plain := !rapid.Bool().Draw(t, "with options")
	m.load(t, loadMethod[K]{plain: plain, bulk: true, call: func(ctx context.Context, keys []K, s script[K]) (itemEntries[K], error) {
		if !plain {
			return m.cache.GetOrLoadManyWith(ctx, keys, s.loadManyWith)
		}
		values, err := m.cache.GetOrLoadMany(ctx, keys, s.loadMany)
		entries := itemEntries[K]{}
		for key, value := range values {
			entries[key] = Entry[K, item]{Key: key, Value: value}
		}
		return entries, err
	}})
}

// A loadedKey is the model of one key of a loading call.
type loadedKey struct {
	answer   Loaded[item] // of the source; for a plain loader, with the options that it inherits
	asked    bool
	waits    bool // for the answer
	absence  bool // "not found" was remembered when the call began
	fallback bool // a stale value could answer when the call began
	gaveUp   bool // and did, at SoftTimeout

	want    *record // what the caller gets: a value or an error
	stale   bool
	expires time.Time
}

func (k *loadedKey) serve(r *record) { k.want, k.stale, k.expires = r, !r.live(), r.deadline }

// drawAgedKey favours the keys that are stale, due for a reload or remembered as failures, which chance seldom finds.
func (m *machine[K]) drawAgedKey(t *rapid.T) int {
	key, aged := m.drawKey(t), rapid.Bool().Draw(t, "aged")
	for i := range modelKeys {
		next := (key + i) % modelKeys
		if r := m.records[next]; aged && (m.servable(r) && (!r.live() || r.due()) || m.failures[next].live()) {
			return next
		}
	}
	return key
}

// LoadTwice comes back to a key after a while, which shows what became of the first answer's options.
func (m *machine[K]) LoadTwice(t *rapid.T) {
	key, method := m.drawKey(t), singleLoad(m.cache.GetOrLoadWith)
	m.loadKey(t, key, method)
	m.Check(t)
	m.Wait(t)
	m.Check(t)
	m.loadKey(t, key, method)
}

func (m *machine[K]) load(t *rapid.T, method loadMethod[K]) { m.loadKey(t, m.drawAgedKey(t), method) }

// loadKey adds other keys for a bulk method.
func (m *machine[K]) loadKey(t *rapid.T, first int, method loadMethod[K]) {
	keys := []int{first}
	if method.bulk {
		keys = append(keys, rapid.SliceOfN(anyKey, 0, 4).Draw(t, "more keys")...)
	}
	model, answers := m.drawAnswers(t, keys, method)
	var got itemEntries[K]
	var err error
	errorHits := m.cache.Stats().ErrorHits
	p := m.begin(t, keys, func(ctx context.Context, pause func(...int)) {
		got, err = method.call(ctx, m.keys.of(keys), script[K]{m.keys, answers, pause})
	})

	for _, pause := range p.pauses {
		for _, key := range pause.keys {
			require.True(t, model[key] != nil && !model[key].asked, "key %d was loaded twice, or unasked", key)
			model[key].asked = true
		}
	}
	for _, key := range slices.Sorted(maps.Keys(model)) {
		k := model[key]
		m.lookUp(t, key, k, method)
		if !k.waits && errors.Is(k.want.err, errDown) {
			errorHits++
		}
	}
	if !method.via {
		require.Equal(t, len(p.pauses), m.cache.Stats().Loading, "loads under way")
	}
	if m.cfg.SoftTimeout != 0 && !p.hasEnded() {
		p.atSoftTimeout = func() { m.giveUp(t, keys, model) }
	}
	if len(p.pauses) > 0 {
		m.meanwhile(t)
	}
	// A reload in the background lands first, so that the caller sees all that was evicted.
	for _, waits := range []bool{false, true} {
		for _, pause := range p.pauses {
			if model[pause.keys[0]].waits == waits {
				m.land(t, pause, model, method)
			}
		}
	}
	m.end(t)
	m.checkReplies(t, keys, model, method, got, err)
	stats := m.cache.Stats()
	require.Equal(t, errorHits, stats.ErrorHits, "lookups that a remembered error answered")
	require.Zero(t, stats.Loading+stats.Queued, "loads that are left")
}

func (m *machine[K]) drawAnswers(t *rapid.T, keys []int, method loadMethod[K]) (map[int]*loadedKey, map[int]Loaded[item]) {
	model, answers := map[int]*loadedKey{}, map[int]Loaded[item]{}
	failure := rapid.SampledFrom([]error{ErrNotFound, errDown}).Draw(t, "failure")
	for _, key := range keys {
		a := Loaded[item]{Value: m.newItem(t), Options: m.inherited(key)}
		absence := !method.refresh && remembersAbsence(m.cache, m.keys[key])
		if absence {
			a.Options.Tags = m.failures[key].tags
		}
		if !method.plain {
			a.Options = anyOptions.Draw(t, "options")
		}
		if rapid.IntRange(0, 2).Draw(t, "fails") == 2 {
			a.Err = failure
		}
		model[key] = &loadedKey{answer: a, absence: absence}
		if errors.Is(a.Err, ErrNotFound) && m.cfg.NotFound != nil {
			a.Err = errNoRows // which must come to the same
		}
		answers[key] = a
	}
	return model, answers
}

// lookUp checks the cache's choice to load the key or not, and notes what answers without the load.
func (m *machine[K]) lookUp(t *rapid.T, key int, k *loadedKey, method loadMethod[K]) {
	r, failure := m.records[key], m.failures[key]
	switch {
	case method.refresh:
		require.True(t, k.asked, "key %d was not refreshed", key)
		k.waits = true
	case k.absence:
		k.want = failure
		require.Equal(t, failure.due(), k.asked, "whether the absence of key %d was reloaded", key)
	case r.live():
		m.use(r)
		k.serve(r)
		due := r.due()
		require.True(t, !k.asked || due, "key %d was reloaded too soon", key)
		require.True(t, k.asked || !due || failure.live() || time.Now().Before(r.paused), "key %d is due, and was not reloaded", key)
	case r.within(m.cfg.StaleWhileRevalidate):
		k.serve(r)
		require.True(t, k.asked || failure.live() || time.Now().Before(r.paused), "key %d is stale, and was not reloaded", key)
	case k.asked:
		k.waits, k.fallback = true, r.within(m.cfg.StaleIfError)
	default:
		require.True(t, failure.live(), "key %d was answered without a load", key)
		k.want = failure
		if r.within(m.cfg.StaleIfError) {
			k.serve(r)
		}
	}
}

// giveUp models SoftTimeout. A caller who must wait for one key gets the loader's answer for those that are left.
func (m *machine[K]) giveUp(t *rapid.T, keys []int, model map[int]*loadedKey) {
	stays := slices.ContainsFunc(keys, func(key int) bool { return model[key].waits && !model[key].fallback })
	for _, key := range keys {
		k, r := model[key], m.records[key]
		stays = stays || k.waits && !r.within(m.cfg.StaleIfError)
		if k.waits && !stays {
			k.serve(r)
			k.gaveUp = true
		}
	}
	require.Equal(t, !stays, m.pending.hasEnded(), "whether the caller left at SoftTimeout")
}

// land lets one call of the loader return, and models what the cache makes of its answers.
func (m *machine[K]) land(t *rapid.T, pause *userPause, model map[int]*loadedKey, method loadMethod[K]) {
	rejections := m.cache.Stats().Rejections
	pause.release()
	m.several = len(pause.keys) > 1
	m.mayEvict = m.several && m.tight(len(pause.keys))

	values, failures := map[int]*record{}, map[int]*record{}
	for _, key := range pause.keys {
		k := model[key]
		r := m.recordOf(k.answer, method)
		if m.cfg.LearnCosts && (method.plain || r.cost == 0) {
			r.cost = max(1, time.Since(m.pending.began)/time.Duration(len(pause.keys)))
		}
		if k.waits && !k.gaveUp {
			k.serve(r)
			k.stale = false
		}
		// A loader that finds no row seldom knows its tags, so any invalidation counts against it.
		untagged := errors.Is(r.err, ErrNotFound) && !method.plain && len(r.tags) == 0
		switch {
		case m.pending.outdated(key, k.answer.Options.Tags) || untagged && len(m.pending.invalidated) > 0:
			if r.err == nil {
				m.leaving[r.value] = cmp.Or(m.pending.overruled[key], Deleted)
			}
		case r.err == nil:
			values[key] = r
		case k.absence && errors.Is(r.err, errDown):
			if absence := m.failures[key]; absence != nil {
				absence.reloadAt = r.deadline
			}
		case errors.Is(r.err, errDown) && m.tight(1) && remembersAbsence(m.cache, m.keys[key]) && m.failures[key].live():
			// There was no room for the error of a Refresh, so the absence stays.
			if absence := m.failures[key]; !absence.reloadAt.IsZero() && absence.reloadAt.Before(r.deadline) {
				absence.reloadAt = r.deadline
			}
		default:
			failures[key] = r
		}
	}
	// First, since a value may be refused before a "not found" makes room.
	for _, key := range m.storeQuietly(t, values, rejections) {
		m.leaving[values[key].value] = Deleted
	}
	for key, failure := range failures {
		m.remember(key, failure)
	}
	m.checkDepartures(t)
}

// recordOf returns the record of a load that ends now.
func (m *machine[K]) recordOf(a Loaded[item], method loadMethod[K]) *record {
	r := m.newRecord(a.Value, a.Options)
	switch {
	case a.Err == nil:
		return r
	case !errors.Is(a.Err, ErrNotFound):
		return &record{err: a.Err, deadline: time.Now().Add(m.cfg.ErrorBackoff)}
	}
	negative := &record{err: a.Err, deadline: time.Now().Add(m.cfg.NegativeTTL), tags: r.tags}
	chosen := !method.plain && (a.Options.TTL != 0 || !a.Options.ExpiresAt.IsZero())
	if chosen && !r.within(-m.cfg.NegativeTTL) {
		negative.deadline = r.deadline
	}
	if !method.plain {
		negative.deadline = earlier(negative.deadline, r.notAfter)
		negative.refreshAfter = r.refreshAfter
	}
	m.planFirstReload(negative)
	return negative
}

func (m *machine[K]) remember(key int, failure *record) {
	if errors.Is(failure.err, ErrNotFound) {
		m.drop(key, Deleted)
	} else if r := m.records[key]; r != nil {
		r.paused, m.written = failure.deadline, key // the failure must not evict the value that may yet be served
		if !r.reloadAt.IsZero() && !r.withinAt(r.paused, 0) {
			r.reloadAt = earlier(r.reloadAt, r.paused) // it would be stale by then, and stays due if it slides
		}
	}
	delete(m.failures, key)
	// Under a cap of ten, failures use only free room.
	m.mayEvict = m.mayEvict || m.tight(1) && (m.cfg.MaxEntries <= 0 || m.cfg.MaxEntries >= 10)
	m.failures[key] = failure
}

// storeQuietly models writes whose refusal shows only in Stats, which had counted so many before.
func (m *machine[K]) storeQuietly(t *rapid.T, values map[int]*record, rejections uint64) (refused []int) {
	if m.cache.Stats().Rejections > rejections {
		stored := m.stored()
		for key, r := range values {
			if stored[r.value] {
				continue
			}
			if m.refusals(key, r, slices.Collect(maps.Values(values))...) != nil {
				refused = append(refused, key)
				continue
			}
			unseen := m.unseenEvictions() || m.cfg.OnRemove == nil && !m.servable(r)
			require.True(t, unseen, "key %d was refused without need", key)
		}
	}
	for key, r := range values {
		if slices.Contains(refused, key) {
			m.drop(key, Deleted)
		} else {
			m.store(key, r)
		}
	}
	return refused
}

func (m *machine[K]) checkReplies(t *rapid.T, keys []int, model map[int]*loadedKey, method loadMethod[K], got itemEntries[K], err error) {
	var wantErr error
	for _, key := range keys {
		k := model[key]
		if r := m.records[key]; k.fallback && errors.Is(k.want.err, errDown) && r.within(m.cfg.StaleIfError) {
			k.serve(r)
		}
		e, found := got[m.keys[key]]
		require.Equal(t, k.want.err == nil, found, "whether key %d was found; the error is %v", key, err)
		switch {
		case found:
			require.Equal(t, k.want.value, e.Value)
			// A load that is expired on arrival may report any deadline that has passed.
			rightDeadline := e.ExpiresAt.Equal(k.expires) || k.waits && !k.want.live() && !e.ExpiresAt.After(time.Now())
			require.True(t, method.plain || e.Stale == k.stale && rightDeadline, "got %+v; want stale %v, until %v", e, k.stale, k.expires)
		case wantErr == nil && (!method.bulk || !errors.Is(k.want.err, ErrNotFound)):
			wantErr = k.want.err
		}
	}
	require.ErrorIs(t, err, wantErr)
}

func (m *machine[K]) WriteThrough(t *rapid.T) {
	key, value := m.drawKey(t), m.newItem(t)
	opts, plain := m.inherited(key), !rapid.Bool().Draw(t, "with options")
	if !plain {
		opts = anyOptions.Draw(t, "options")
	}
	failure := rapid.SampledFrom([]error{nil, nil, errDown}).Draw(t, "failure")
	var err error
	p := m.begin(t, []int{key}, func(ctx context.Context, pause func(...int)) {
		save := func(_ context.Context, k K, v item) error {
			pause(key)
			if k != m.keys[key] || v != value {
				return fmt.Errorf("asked to save %v: %v", k, v)
			}
			return failure
		}
		if plain {
			err = m.cache.WriteThrough(ctx, m.keys[key], value, save)
		} else {
			err = m.cache.WriteThroughWith(ctx, m.keys[key], value, opts, save)
		}
	})
	m.meanwhile(t)
	rejections := m.cache.Stats().Rejections
	m.finish(t)

	require.ErrorIs(t, err, failure)
	if failure != nil || p.outdated(key, opts.Tags) {
		m.drop(key, Deleted)
		return
	}
	m.storeQuietly(t, map[int]*record{key: m.newRecord(value, opts)}, rejections)
}

// A pendingCall is a load, a save or a Restore that is held up in user code, while other commands run.
type pendingCall struct {
	keys  []int
	began time.Time
	ended chan struct{}

	atSoftTimeout func() // for Wait to call; nil if there is none to come

	mu     sync.Mutex
	pauses []*userPause // guarded by mu

	// What happened meanwhile.
	overruled   map[int]Cause // by the first write to each key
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
func (m *machine[K]) begin(t *rapid.T, keys []int, call func(ctx context.Context, pause func(keys ...int))) *pendingCall {
	p := &pendingCall{keys: keys, began: time.Now(), ended: make(chan struct{}), overruled: map[int]Cause{}}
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
func (m *machine[K]) meanwhile(t *rapid.T) {
	commands := map[string]func(*rapid.T){
		"Get": m.Get, "Set": m.Set, "SetWith": m.SetWith, "SetIfAbsent": m.SetIfAbsent, "Update": m.Update, "Fill": m.Fill,
		"Delete": m.Delete, "DeleteIf": m.DeleteIf, "DeleteMany": m.DeleteMany, "InvalidateTag": m.invalidateTag, "Wait": m.Wait,
	}
	names := rapid.SampledFrom(slices.Sorted(maps.Keys(commands)))
	m.checkDepartures(t)
	for range rapid.IntRange(0, 2).Draw(t, "commands meanwhile") {
		commands[names.Draw(t, "meanwhile")](t)
		m.Check(t)
	}
	if m.pending.atSoftTimeout != nil && rapid.Bool().Draw(t, "slow") {
		m.Wait(t)
		m.Check(t)
	}
}

// release lets the paused code return, and waits for what follows from it.
func (p *userPause) release() {
	p.resume()
	synctest.Wait()
}

// finish is release for a call that pauses once.
func (m *machine[K]) finish(t *rapid.T) {
	require.Len(t, m.pending.pauses, 1)
	m.pending.pauses[0].release()
	m.end(t)
}

func (m *machine[K]) end(t *rapid.T) {
	require.True(t, m.pending.hasEnded(), "the call has not returned")
	m.pending = nil
}

func (p *pendingCall) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// overrule notes a write to the key. p may be nil.
func (p *pendingCall) overrule(key int, cause Cause) {
	if p != nil && !p.cleared {
		p.overruled[key] = cmp.Or(p.overruled[key], cause)
	}
}

// outdated reports whether something that happened meanwhile keeps the call from storing a result.
func (p *pendingCall) outdated(key int, tags []string) bool {
	invalidated := func(tag string) bool { return slices.Contains(p.invalidated, tag) }
	return p.cleared || p.overruled[key] != 0 || slices.ContainsFunc(tags, invalidated)
}
