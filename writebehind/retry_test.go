package writebehind_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/writebehind"
)

type refusal = writebehind.RefusedError[string, string]

var errConstraint = errors.New("constraint violated")

// picky refuses a whole batch if any value in it ends in "!".
func picky(ctx context.Context, b batch, commit func(batch)) error {
	for _, value := range b {
		if strings.HasSuffix(value, "!") {
			return errConstraint
		}
	}
	return healthy(ctx, b, commit)
}

// writeMany writes n keys, and returns the good writes and the bad.
func (f *fixture) writeMany(n int, isBad func(i int) bool) (good, bad batch) {
	good, bad = batch{}, batch{}
	for i := range n {
		key, value, kind := strconv.Itoa(i), "x", good
		if isBad(i) {
			value, kind = "x!", bad
		}
		f.write(key, value)
		kind[key] = value
	}
	return good, bad
}

func (f *fixture) refusals() (kept, dropped batch) {
	kept, dropped = batch{}, batch{}
	for _, err := range f.reported() {
		if r, ok := errors.AsType[*refusal](err); ok && r.Dropped {
			dropped[r.Key] += r.Value
		} else if ok {
			kept[r.Key] = r.Value
		}
	}
	return kept, dropped
}

func joined(left unwritten) batch {
	b := batch{}
	for _, w := range left {
		b[w.Key] += w.Value
	}
	return b
}

func TestBadWritesHoldUpNoOthers(t *testing.T) {
	for name, isBad := range map[string]func(int) bool{
		"the first":     func(i int) bool { return i == 0 },
		"the last":      func(i int) bool { return i == 5000 },
		"one in 100":    func(i int) bool { return i%100 == 7 },
		"every other":   func(i int) bool { return i%2 == 0 },
		"a run":         func(i int) bool { return i < 200 },
		"a whole batch": func(i int) bool { return i < 1000 },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, config{}, picky, func(t *testing.T, f *fixture) {
				good, bad := f.writeMany(5001, isBad)
				left, err := f.Close(context.Background())
				assert.ErrorIs(t, err, errConstraint)
				assert.Equal(t, len(good), len(f.stored()))
				require.Equal(t, len(bad), len(left))
				assert.Equal(t, bad, joined(left))
				assert.Less(t, len(f.saves()), 50+20*len(bad))
			})
		})
	}
}

func TestBadWriteIsReportedKeptAndRetried(t *testing.T) {
	var cured atomic.Bool
	save := func(ctx context.Context, b batch, commit func(batch)) error {
		if cured.Load() {
			return healthy(ctx, b, commit)
		}
		return picky(ctx, b, commit)
	}
	for at := range 10 {
		cured.Store(false)
		run(t, config{}, save, func(t *testing.T, f *fixture) {
			good, bad := f.writeMany(10, func(i int) bool { return i == at })
			assert.ErrorIs(t, f.Flush(f.within(time.Hour)), errConstraint)
			assert.Less(t, f.now(), time.Second)
			assert.Equal(t, good, f.stored())
			kept, _ := f.refusals()
			assert.Equal(t, bad, kept)
			assert.Equal(t, "x!", f.read(strconv.Itoa(at)))

			before := len(f.saves())
			sleep(10 * time.Minute)
			assert.InDelta(t, 23, len(f.saves())-before, 4, "one for each MaxBackoff")
			cured.Store(true)
			sleep(30 * time.Second)
			assert.Zero(t, f.Len())
			assert.NoError(t, f.Flush(t.Context()))
		})
	}
}

func TestNewerWritePutsABadOneRight(t *testing.T) {
	for name, tc := range map[string]struct {
		merge func(string, string) string
		want  string
	}{"Merge": {join, "1!2!3"}, "nil Merge": {nil, "3"}} {
		t.Run(name, func(t *testing.T) {
			run(t, config{Merge: tc.merge}, picky, func(t *testing.T, f *fixture) {
				f.write("a", "1!")
				f.write("b", "x")
				sleep(5 * time.Second)
				f.write("a", "2!")
				f.write("b", "y")
				sleep(time.Second)
				assert.Equal(t, batch{"b": "xy"}, f.stored())
				assert.Equal(t, 1, f.Len())

				f.write("a", "3")
				assert.Equal(t, tc.want, f.read("a"))
				require.NoError(t, f.Flush(t.Context()))
				assert.Equal(t, tc.want, f.stored()["a"])
				assert.Equal(t, tc.want, f.read("a"))
			})
		})
	}
}

func TestMergeThatPanicsOnABadWriteLosesNothing(t *testing.T) {
	run(t, config{Merge: func(string, string) string { panic("merge") }}, picky, func(t *testing.T, f *fixture) {
		f.write("a", "1!")
		f.write("b", "x")
		for _, value := range []string{"2", "3"} {
			sleep(5 * time.Second)
			f.write("a", value)
		}
		left, err := f.Close(t.Context())
		assert.ErrorContains(t, err, "Merge panicked")
		assert.Equal(t, batch{"a": "1!23"}, joined(left))
	})
}

func TestBadWriteAlone(t *testing.T) {
	for key, want := range map[string]int{"other": 1, "a": 0} {
		run(t, config{}, picky, func(t *testing.T, f *fixture) {
			f.write("a", "1!")
			sleep(time.Hour)
			assert.Less(t, len(f.saves()), 170)
			f.write(key, "2")
			sleep(map[string]time.Duration{"other": time.Second, "a": 30 * time.Second}[key])
			assert.Equal(t, batch{key: "2"}, f.stored())
			assert.Equal(t, want, f.Len())
		})
	}
}

func TestOutageIsNotHammeredAndBlamesNoKey(t *testing.T) {
	for begins := range 24 { // at each call that isolates the bad write
		calls, ends := 0, time.Time{}
		save := func(ctx context.Context, b batch, commit func(batch)) error {
			if calls == begins {
				ends = time.Now().Add(10 * time.Minute)
			}
			calls++
			if time.Now().Before(ends) {
				return errDown
			}
			return picky(ctx, b, commit)
		}
		run(t, config{}, save, func(t *testing.T, f *fixture) {
			good, bad := f.writeMany(1500, func(i int) bool { return i == 300 })
			sleep(9 * time.Minute)
			assert.Less(t, len(f.saves())-begins, 16+6+2*30, "a burst, the early probes, and two for each pause")
			sleep(2 * time.Minute)
			assert.Equal(t, len(good), len(f.stored()))
			kept, _ := f.refusals()
			assert.Equal(t, bad, kept)
		})
	}
}

func TestFirstSaveAfterAnOutageIsTheBatchAsItWas(t *testing.T) {
	var f *fixture
	var firstAfter batch
	save := func(ctx context.Context, b batch, commit func(batch)) error {
		if f.now() < time.Minute {
			return errDown
		}
		if firstAfter == nil {
			firstAfter = batch{"a": b["a"], "b": b["b"], "c": b["c"]}
		}
		return healthy(ctx, b, commit)
	}
	run(t, config{Merge: join, BatchSize: 2}, save, func(t *testing.T, fixture *fixture) {
		f = fixture
		for _, key := range []string{"a", "b", "c", "a"} {
			f.write(key, "x")
		}
		require.NoError(t, f.Flush(f.within(time.Hour)))
		assert.Equal(t, batch{"a": "x", "b": "x", "c": ""}, firstAfter)
	})
}

func TestCloseSavesEverythingToAStoreThatFailsAtRandom(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 1))
		flaky := func(ctx context.Context, b batch, commit func(batch)) error {
			if random.IntN(2) == 0 {
				return errDown
			}
			return healthy(ctx, b, commit)
		}
		run(t, config{BatchSize: 4}, flaky, func(t *testing.T, f *fixture) {
			good, _ := f.writeMany(100, func(int) bool { return false })
			_, err := f.Close(f.within(time.Hour))
			require.NoError(t, err, "seed %d", seed)
			require.Equal(t, good, f.stored(), "seed %d", seed)
		})
	}
}

func TestBadWritesCannotFillTheQueue(t *testing.T) {
	run(t, config{MaxPending: 20}, picky, func(t *testing.T, f *fixture) {
		for i := range 100 {
			require.NoError(t, f.Write(f.within(time.Minute), "bad"+strconv.Itoa(i), "!"))
			require.NoError(t, f.Write(f.within(time.Minute), "good"+strconv.Itoa(i), "x"))
			require.LessOrEqual(t, f.Len(), 20)
		}
		left, _ := f.Close(t.Context())
		_, dropped := f.refusals()
		assert.Len(t, f.stored(), 100)
		assert.GreaterOrEqual(t, len(left), 10)
		assert.Equal(t, 100, len(left)+len(dropped))
	})
}

// Whatever fails, each key's writes end up once and in order: first in the store, and then with Close.
func TestNoWriteIsLostAmongBadWritesAndOutages(t *testing.T) {
	for seed := range uint64(40) {
		faults, random := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
		var ends time.Time
		save := func(ctx context.Context, b batch, commit func(batch)) error {
			time.Sleep(time.Duration(faults.IntN(20)) * time.Millisecond)
			if faults.IntN(30) == 0 {
				ends = time.Now().Add(time.Duration(faults.IntN(3000)) * time.Millisecond)
			}
			if time.Now().Before(ends) || ctx.Err() != nil {
				return errDown
			}
			return picky(ctx, b, commit)
		}
		run(t, config{Merge: join, BatchSize: 1 + random.IntN(16)}, save, func(t *testing.T, f *fixture) {
			want := batch{}
			for i := range 300 {
				key, value := strconv.Itoa(random.IntN(30)), ","+strconv.Itoa(i)
				if random.IntN(10) == 0 {
					value += "!"
				}
				f.write(key, value)
				want[key] += value
				time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
				require.Equal(t, want[key], f.read(key), "seed %d", seed)
				if random.IntN(40) == 0 && f.Flush(t.Context()) == nil {
					require.Equal(t, want, f.stored(), "seed %d", seed)
				}
			}
			left, err := f.Close(f.within(time.Minute))
			require.Equal(t, len(left) > 0, err != nil, "seed %d", seed)
			got := f.stored()
			for key, value := range joined(left) {
				got[key] += value
			}
			require.Equal(t, want, got, "seed %d", seed)
		})
	}
}
