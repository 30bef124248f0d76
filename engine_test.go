package defter

import (
	"bytes"
	"flag"
	"math/bits"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/defter/defter/internal/erased"
)

// TestEngine runs random commands against a plain model, in a matrix of configurations. Each row gets one
// kind of key, by the seed.
//
//	model_test.go        the model, and the check that follows every command
//	model_write_test.go  commands that read, write, delete and restore
//	model_load_test.go   commands that load or write through, and are held up while others run
//
// A command is an exported method of machine. A new option of Config goes in engineMatrix, to be tried
// with all the others, or in drawConfig, to be drawn for each run. One of Options goes in anyOptions
// and newRecord.
func TestEngine(t *testing.T) {
	defer func(was string) { _ = flag.Set("rapid.seed", was) }(flag.Lookup("rapid.seed").Value.String())
	eachSeed(t, func(t *testing.T, seed uint64) {
		seeds := rand.New(rand.NewPCG(seed, 0)) // so that each row has commands of its own
		runs := modelRuns()
		for _, row := range engineMatrix() {
			require.NoError(t, flag.Set("rapid.seed", strconv.FormatUint(seeds.Uint64(), 10)))
			run := runs[seeds.IntN(len(runs))]
			t.Run(row.name, rapid.MakeCheck(func(t *rapid.T) {
				rapid.SyncTest(t, func(t *rapid.T) { run(t, row) })
			}))
		}
	})
}

// TestMain makes rapid quick and repeatable. For a longer or a different search, pass -soak or -seed.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2", "rapid.steps": "100", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

type matrixRow struct {
	name       string
	policy     Policy
	maxEntries int
	maxBytes   int64
	shards     int
	hashMask   uint64
	ttl        time.Duration
	sliding    bool
	plain      bool // it has no feature that closes the short paths
}

// A matrixChoice is one value on one axis of the matrix.
type matrixChoice struct {
	name  string
	apply func(*matrixRow)
}

// engineMatrix returns every combination of one choice from each axis, and a plain form of those that can have one.
func engineMatrix() []matrixRow {
	var policies []matrixChoice
	for policy := Adaptive; policy <= NoEviction; policy++ {
		policies = append(policies, matrixChoice{policy.String(), func(row *matrixRow) { row.policy = policy }})
	}
	caps := []matrixChoice{
		{"tiny", func(row *matrixRow) { row.maxEntries = 3 }},
		{"entries", func(row *matrixRow) { row.maxEntries = 20 }},
		{"few bytes", func(row *matrixRow) { row.maxBytes = 10 * entryOverhead }},
		{"bytes", func(row *matrixRow) { row.maxBytes = 1 << 20 }},
		{"both", func(row *matrixRow) { row.maxEntries, row.maxBytes = 20, 1<<20 }},
		{"no cap", func(row *matrixRow) { row.maxEntries = Unlimited }},
	}
	shards := []matrixChoice{
		{"1 shard", func(row *matrixRow) { row.shards = 1 }},
		{"4 shards", func(row *matrixRow) { row.shards = 4 }},
		{"1 hash", func(row *matrixRow) { row.shards, row.hashMask = 1, 0 }},
		{"4 hashes", func(row *matrixRow) { row.shards, row.hashMask = 2, 1<<63|1 }},
	}
	lifetimes := []matrixChoice{
		{"no TTL", func(*matrixRow) {}},
		{"TTL", func(row *matrixRow) { row.ttl = 10 * time.Second }},
		{"sliding", func(row *matrixRow) { row.ttl, row.sliding = 10*time.Second, true }},
	}

	rows := []matrixRow{{hashMask: ^uint64(0)}}
	for _, axis := range [][]matrixChoice{policies, caps, shards, lifetimes} {
		var crossed []matrixRow
		for _, row := range rows {
			for _, choice := range axis {
				next := row
				next.name = path.Join(row.name, choice.name)
				choice.apply(&next)
				crossed = append(crossed, next)
			}
		}
		rows = crossed
	}
	for _, row := range rows {
		if row.policy <= LFU && row.maxBytes == 0 && !row.sliding {
			row.plain, row.name = true, path.Join(row.name, "plain")
			rows = append(rows, row)
		}
	}
	return rows
}

// drawConfig adds the options that are not in the matrix.
func drawConfig[K comparable](t *rapid.T, row matrixRow) Config[K, item] {
	offOr := func(d time.Duration, label string) time.Duration {
		return rapid.SampledFrom([]time.Duration{0, d}).Draw(t, label)
	}
	cfg := Config[K, item]{
		Policy: row.policy, MaxEntries: row.maxEntries, MaxBytes: row.maxBytes, Shards: row.shards, TTL: row.ttl, Sliding: row.sliding,
	}
	weighs := row.maxBytes != 0 && rapid.Bool().Draw(t, "MaxWeight in place of MaxBytes")
	if weighs {
		cfg.MaxBytes, cfg.MaxWeight = 0, row.maxBytes/entryOverhead
	}
	if cfg.MaxBytes != 0 || weighs && rapid.Bool().Draw(t, "Size") {
		cfg.Size = func(_ K, value item) int64 { return value.Bytes }
	}
	if !row.plain {
		cfg.RefreshBefore = offOr(4*time.Second, "RefreshBefore")
		cfg.RefreshAfter = rapid.SampledFrom([]time.Duration{0, 0, 2 * time.Second, 8 * time.Second}).Draw(t, "RefreshAfter")
		cfg.Forecast = rapid.IntRange(0, 3).Draw(t, "Forecast") == 3
	}
	cfg.StaleWhileRevalidate = offOr(3*time.Second, "StaleWhileRevalidate")
	cfg.StaleIfError = offOr(5*time.Second, "StaleIfError")
	if cfg.StaleIfError != 0 {
		cfg.SoftTimeout = offOr(100*time.Millisecond, "SoftTimeout")
	}
	cfg.NegativeTTL, cfg.ErrorBackoff = 3*time.Second, 4*time.Second
	cfg.ExactClock = rapid.Bool().Draw(t, "ExactClock")
	cfg.InlineLoads = rapid.Bool().Draw(t, "InlineLoads")
	cfg.LearnCosts = rapid.Bool().Draw(t, "LearnCosts")
	if rapid.Bool().Draw(t, "NotFound") {
		cfg.NotFound = isNoRows
	}
	return cfg
}

// The model has so many keys, and a command that takes a run of them takes fillKeys.
const modelKeys, fillKeys = 50, 10

// A numbering has the keys of a run of the model.
type numbering[K comparable] []K

func newNumbering[K comparable](key func(number int) K) numbering[K] {
	keys := make(numbering[K], modelKeys)
	for number := range keys {
		keys[number] = key(number)
	}
	return keys
}

// number returns -1 for a key that the cache has made up.
func (n numbering[K]) number(key K) int { return slices.Index(n, key) }

func (n numbering[K]) numbers(keys []K) (numbers []int) {
	for _, key := range keys {
		numbers = append(numbers, n.number(key))
	}
	return numbers
}

func (n numbering[K]) of(numbers []int) (keys []K) {
	for _, number := range numbers {
		keys = append(keys, n[number])
	}
	return keys
}

// A paddedKey has gaps between its fields, and after them.
type paddedKey struct {
	Kind   uint8
	ID     int64
	Name   string
	Region uint16
}

// modelRuns returns a function that runs the model for each kind of key.
func modelRuns() []func(*rapid.T, matrixRow) {
	runs := []func(*rapid.T, matrixRow){
		modelWith(func(n int) int { return n }),
		modelWith(func(n int) int { return n << (bits.UintSize - 8) }),
		modelWith(func(n int) paddedKey {
			return paddedKey{uint8(n % 2), int64(n / 2 % 3), strconv.Itoa(n / 6 % 3), uint16(n / 18)}
		}),
		modelWith(func(n int) string { return nearlyEqual(n, min(n, 1+n%8)) }),
		modelWith(func(n int) string { return nearlyEqual(n, 2*n) }),
	}
	for _, limit := range []int{8, 16, 32, erased.MaxText} { // where a text takes another word, or pair
		runs = append(runs, modelWith(func(n int) string { return nearlyEqual(n, limit+[]int{-1, 0, 0, 0, 1}[n%5]) }))
	}
	return runs
}

// nearlyEqual returns a string that has all but one of its bytes in common with the others of its length.
func nearlyEqual(n, length int) string {
	key := bytes.Repeat([]byte{'k'}, length)
	if length > 0 {
		key[n*13%length] = byte(128 + n)
	}
	return string(key)
}

func modelWith[K comparable](key func(number int) K) func(*rapid.T, matrixRow) {
	keys := newNumbering(key)
	return func(t *rapid.T, row matrixRow) {
		m := newMachine(t, row, keys)
		commands := rapid.StateMachineActions(m)
		if row.plain {
			// Options and failed loads close the short path for writes, so they come later, and among more writes.
			t.Repeat(map[string]func(*rapid.T){
				"": m.Check, "Set": m.Set, "FillPlain": m.FillPlain, "Get": m.Get, "Scan": m.Scan, "Delete": m.Delete, "Wait": m.Wait,
			})
			for i := range 6 {
				commands["Set "+strconv.Itoa(i)] = m.Set
			}
		}
		t.Repeat(commands)
	}
}
