package linearizability

import (
	"fmt"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
)

// Every value is written once, so a value tells which write or load made it. A load that finds
// nothing has a negative number in place of a value.
const (
	absent   = 0
	notFound = -1
)

// A write is a value that is stored, or that a call under way may store when it ends.
type write struct {
	value  int // or absent
	tagged bool
}

// A state is all there is to know about one key.
type state struct {
	held    write // its value is notFound for a negative entry
	load    write // the load whose result will be kept
	restore write // what the Restore under way may add
	save    write // what the WriteThrough under way will cache; if absent, it deletes the key
	saving  bool
}

// live is the value that methods other than GetOrLoad see.
func (s state) live() int { return max(s.held.value, absent) }

// written is the state after a write, which overrules every call under way.
func (s state) written(w write) state { return state{held: w, saving: s.saving} }

type method string

// These take effect at one instant.
const (
	get         method = "Get"
	set         method = "Set"
	remove      method = "Delete"
	update      method = "Update"
	deleteIf    method = "DeleteIf"
	decline     method = "Update or DeleteIf that changes nothing"
	setIfAbsent method = "SetIfAbsent"
	clearAll    method = "Clear"
	getOrLoad   method = "GetOrLoad" // or GetOrLoadVia, or one key of GetOrLoadMany
)

// A call that runs user code is not atomic, so it counts as steps. It begins between the start of the
// call and that of the user's code, and ends between their returns. A write in between overrules it.
const (
	loadBegins    method = "load begins"
	refreshBegins method = "Refresh begins"
	loadEnds      method = "load ends"
	saveBegins    method = "save begins"
	saveOutdates  method = "save outdates the load" // at its end, or just before
	saveEnds      method = "save ends"
	restoreBegins method = "Restore begins"
	restoreEnds   method = "Restore ends"
)

// InvalidateTag is two steps, each at some instant of the call.
const (
	tagOutdates method = "tag outdates the calls under way"
	tagDeletes  method = "tag deletes"
)

// An event is a call and its outcome.
type event struct {
	method method
	wrote  int
	tagged bool // what it wrote carries the tag
	saw    int  // the value that it returned or, for Update, was given
	found  bool // what Delete returned
}

// step says whether the event can happen in the state, and returns the state after it.
func step(s state, e event) (state, bool) {
	w := write{e.wrote, e.tagged}
	switch e.method {
	case get, decline:
		return s, e.saw == s.live()
	case set, clearAll:
		return s.written(w), true
	case remove:
		return s.written(w), e.found == (s.live() != absent)
	case deleteIf:
		return s.written(w), e.saw != absent && e.saw == s.live()
	case update:
		w.tagged = s.live() != absent && s.held.tagged
		return s.written(w), e.saw == s.live()
	case setIfAbsent:
		if s.live() != absent {
			return s, e.saw == s.live()
		}
		return s.written(w), e.saw == absent
	case getOrLoad:
		if s.held.value != absent {
			return s, e.saw == s.held.value
		}
		return s, e.saw != absent && e.saw == max(s.load.value, notFound)
	case tagOutdates:
		for _, pending := range []*write{&s.load, &s.save, &s.restore} {
			if pending.tagged {
				*pending = write{}
			}
		}
		return s, true
	case tagDeletes:
		if s.held.tagged {
			return s.written(write{}), true
		}
		return s, true
	}
	return stepOfCall(s, e.method, w)
}

func stepOfCall(s state, m method, w write) (state, bool) {
	ok := true
	switch m {
	case loadBegins:
		ok = s.held.value == absent && s.load.value == absent
		s.load = w
	case refreshBegins:
		s.load = w
	case loadEnds:
		if s.load == w {
			s.held, s.load = write{max(w.value, notFound), w.tagged}, write{}
		}
	case saveBegins:
		ok = !s.saving
		s.save, s.saving = w, true
	case saveOutdates:
		s.load = write{}
	case saveEnds:
		s = state{held: s.save}
	case restoreBegins:
		s.restore = w
	case restoreEnds:
		if s.held.value == absent && s.load.value == absent && !s.saving {
			s.held = s.restore
		}
		s.restore = write{}
	default:
		panic(m)
	}
	return s, ok
}

// model describes one key. With eviction, its entry may vanish before any event, but its load may not.
// Restore may always leave the key out, since it gives way even to calls that have yet to begin.
func model(evicts bool) porcupine.Model {
	choices := porcupine.NondeterministicModel{
		Init: func() []any { return []any{state{}} },
		Step: func(before, input, _ any) (afters []any) {
			e := input.(event)
			try := func(s state) {
				if after, ok := step(s, e); ok {
					afters = append(afters, after)
				}
			}
			evicted, leftOut := before.(state), before.(state)
			evicted.held, leftOut.restore = write{}, write{}
			try(before.(state))
			if evicts {
				try(evicted)
			}
			if e.method == restoreEnds {
				try(leftOut)
			}
			return afters
		},
		DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%+v", input) },
	}
	return choices.ToModel()
}

func TestModelJudgesKnownHistories(t *testing.T) {
	begins, ends := event{method: loadBegins, wrote: 7}, event{method: loadEnds, wrote: 7}
	setting, deletion := event{method: set, wrote: 1}, event{method: remove}
	refreshes := event{method: refreshBegins, wrote: 8}
	saves, saved := event{method: saveBegins, wrote: 5}, event{method: saveEnds}
	restores, restored := event{method: restoreBegins, wrote: 6}, event{method: restoreEnds}
	outdates, deletes := event{method: tagOutdates}, event{method: tagDeletes}
	tagged := func(e event) event { return event{method: e.method, wrote: e.wrote, tagged: true} }
	reads := func(value int) event { return event{method: get, saw: value} }
	loads := func(value int) event { return event{method: getOrLoad, saw: value} }

	for name, tc := range map[string]struct {
		events               []event
		legal, legalEvicting bool
	}{
		"a load is kept":                   {[]event{begins, loads(7), ends, reads(7)}, true, true},
		"a Set outlives a load":            {[]event{begins, loads(7), setting, ends, reads(1)}, true, true},
		"a Set vanishes":                   {[]event{setting, reads(absent)}, false, true},
		"a value comes back":               {[]event{setting, reads(absent), reads(1)}, false, false},
		"an overwrite is lost":             {[]event{setting, {method: set, wrote: 2}, reads(1)}, false, false},
		"an Update is lost":                {[]event{setting, {method: update, saw: 1, wrote: 2}, {method: update, saw: 1, wrote: 3}}, false, false},
		"DeleteIf removes a later value":   {[]event{setting, {method: set, wrote: 2}, {method: deleteIf, saw: 1}}, false, false},
		"two DeleteIfs take one value":     {[]event{setting, {method: deleteIf, saw: 1}, {method: deleteIf, saw: 1}}, false, false},
		"a load undoes a DeleteIf":         {[]event{setting, refreshes, {method: deleteIf, saw: 1}, {method: loadEnds, wrote: 8}, reads(8)}, false, false},
		"a load undoes a Set":              {[]event{begins, setting, ends, reads(7)}, false, false},
		"a load undoes a Delete":           {[]event{begins, deletion, ends, reads(7)}, false, false},
		"a load undoes a Clear":            {[]event{begins, {method: clearAll}, ends, reads(7)}, false, false},
		"a later caller joins an old load": {[]event{begins, deletion, loads(7)}, false, false},
		"two loads run for one key":        {[]event{begins, {method: loadBegins, wrote: 8}}, false, false},
		"a load undoes a Refresh":          {[]event{begins, refreshes, ends, reads(7)}, false, false},
		"a Refresh hides the old value":    {[]event{setting, refreshes, loads(8)}, false, true},
		"a save is cached":                 {[]event{saves, saved, reads(5)}, true, true},
		"a save undoes a Delete":           {[]event{saves, deletion, saved, reads(5)}, false, false},
		"a Set outlives a save":            {[]event{saves, setting, saved, reads(1)}, false, false},
		"a load undoes a save":             {[]event{begins, saves, saved, ends, reads(7)}, false, false},
		"two saves run for one key":        {[]event{saves, saves}, false, false},
		"a Restore adds a key":             {[]event{restores, restored, reads(6)}, true, true},
		"a Restore replaces a value":       {[]event{setting, restores, restored, reads(6)}, false, true},
		"a Restore undoes a Delete":        {[]event{restores, deletion, restored, reads(6)}, false, false},
		"a tag spares other loads":         {[]event{begins, outdates, deletes, ends, reads(7)}, true, true},
		"a tag misses a value":             {[]event{tagged(setting), outdates, deletes, reads(1)}, false, false},
		"a tag misses a load":              {[]event{tagged(begins), outdates, deletes, tagged(ends), reads(7)}, false, false},
		"an old not found is kept": {
			[]event{{method: loadBegins, wrote: -7}, deletion, {method: loadEnds, wrote: -7}, loads(notFound)}, false, false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			var history []porcupine.Operation
			for i, e := range tc.events {
				history = append(history, porcupine.Operation{Input: e, Call: int64(2 * i), Return: int64(2*i + 1)})
			}
			assert.Equal(t, tc.legal, porcupine.CheckOperations(model(false), history))
			assert.Equal(t, tc.legalEvicting, porcupine.CheckOperations(model(true), history), "with eviction")
		})
	}
}
