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

// A state is all there is to know about one key.
type state struct {
	value int // or absent, or notFound for a negative entry
	load  int // the load whose result will be kept, or absent
}

// live is the value that methods other than GetOrLoad see.
func (s state) live() int { return max(s.value, absent) }

type method string

// A load is not atomic, so it counts as two steps of its own beside the GetOrLoads that wait for it.
// A write between the two makes loadEnds do nothing: a load never undoes a later write.
const (
	get         method = "Get"
	set         method = "Set"
	remove      method = "Delete"
	update      method = "Update"
	decline     method = "Update that declines"
	setIfAbsent method = "SetIfAbsent"
	clearAll    method = "Clear"
	getOrLoad   method = "GetOrLoad"
	loadBegins  method = "load begins" // between the call that starts a load and its loader's start
	loadEnds    method = "load ends"   // between the loader's return and that call's
)

// An event is a call and its outcome.
type event struct {
	method method
	wrote  int
	saw    int  // the value that it returned or, for Update, was given
	found  bool // what Delete returned
}

// step says whether the event can happen in the state, and returns the state after it.
func step(s state, e event) (state, bool) {
	written := state{value: e.wrote} // with no load: the write superseded it
	switch e.method {
	case get, decline:
		return s, e.saw == s.live()
	case set, clearAll:
		return written, true
	case remove:
		return written, e.found == (s.live() != absent)
	case update:
		return written, e.saw == s.live()
	case setIfAbsent:
		if s.live() != absent {
			return s, e.saw == s.value
		}
		return written, e.saw == absent
	case getOrLoad:
		return s, e.saw != absent && (e.saw == s.value || e.saw == max(s.load, notFound))
	case loadBegins:
		return state{load: e.wrote}, s == state{}
	case loadEnds:
		if s.load == e.wrote {
			return state{value: max(e.wrote, notFound)}, true
		}
		return s, true
	}
	panic(e.method)
}

// model describes one key. With eviction, its entry may vanish before any event, but its load may not.
// Evicting only when nothing else explains an event loses no history, as the next event can still evict.
func model(evicts bool) porcupine.Model {
	return porcupine.Model{
		Init: func() any { return state{} },
		Step: func(before, input, _ any) (bool, any) {
			s, e := before.(state), input.(event)
			after, ok := step(s, e)
			if !ok && evicts {
				after, ok = step(state{load: s.load}, e)
			}
			return ok, after
		},
		DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%+v", input) },
	}
}

func TestModelJudgesKnownHistories(t *testing.T) {
	begins, ends := event{method: loadBegins, wrote: 7}, event{method: loadEnds, wrote: 7}
	write, deletion := event{method: set, wrote: 1}, event{method: remove}
	reads := func(value int) event { return event{method: get, saw: value} }
	loads := func(value int) event { return event{method: getOrLoad, saw: value} }

	for name, tc := range map[string]struct {
		events               []event
		legal, legalEvicting bool
	}{
		"a load is kept":                   {[]event{begins, loads(7), ends, reads(7)}, true, true},
		"a Set outlives a load":            {[]event{begins, loads(7), write, ends, reads(1)}, true, true},
		"a Set vanishes":                   {[]event{write, reads(absent)}, false, true},
		"a value comes back":               {[]event{write, reads(absent), reads(1)}, false, false},
		"an overwrite is lost":             {[]event{write, {method: set, wrote: 2}, reads(1)}, false, false},
		"an Update is lost":                {[]event{write, {method: update, saw: 1, wrote: 2}, {method: update, saw: 1, wrote: 3}}, false, false},
		"a load undoes a Set":              {[]event{begins, write, ends, reads(7)}, false, false},
		"a load undoes a Delete":           {[]event{begins, deletion, ends, reads(7)}, false, false},
		"a load undoes a Clear":            {[]event{begins, {method: clearAll}, ends, reads(7)}, false, false},
		"a later caller joins an old load": {[]event{begins, deletion, loads(7)}, false, false},
		"two loads run for one key":        {[]event{begins, {method: loadBegins, wrote: 8}}, false, false},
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
