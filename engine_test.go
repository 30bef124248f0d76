package defter

import (
	"flag"
	"math/rand/v2"
	"os"
	"path"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestEngine runs random commands against a plain model, in a matrix of configurations.
//
//	model_test.go           the model, and the check that follows every command
//	model_write_test.go     commands that read, write and delete
//	model_pending_test.go   holding a call up in user code, while other commands run
//	model_load_test.go      commands that load or write through
//	model_snapshot_test.go  commands that restore
//
// A command is an exported method of machine. A new option of Config goes in engineMatrix, to be tried
// with all the others, or in drawConfig, to be drawn for each run. One of Options goes in anyOptions
// and newRecord.
func TestEngine(t *testing.T) {
	defer func(was string) { _ = flag.Set("rapid.seed", was) }(flag.Lookup("rapid.seed").Value.String())
	eachSeed(t, func(t *testing.T, seed uint64) {
		seeds := rand.New(rand.NewPCG(seed, 0)) // so that each row has commands of its own
		for _, row := range engineMatrix() {
			require.NoError(t, flag.Set("rapid.seed", strconv.FormatUint(seeds.Uint64(), 10)))
			t.Run(row.name, rapid.MakeCheck(func(t *rapid.T) {
				rapid.SyncTest(t, func(t *rapid.T) {
					t.Repeat(rapid.StateMachineActions(newMachine(t, drawConfig(t, row.modelConfig), row.hashMask)))
				})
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

type modelConfig = Config[int, item]

type matrixRow struct {
	modelConfig
	name     string
	hashMask uint64
}

// A matrixChoice is one value on one axis of the matrix.
type matrixChoice struct {
	name  string
	apply func(*matrixRow)
}

// engineMatrix returns every combination of one choice from each axis.
func engineMatrix() []matrixRow {
	var policies []matrixChoice
	for policy := Adaptive; policy <= NoEviction; policy++ {
		policies = append(policies, matrixChoice{policy.String(), func(cfg *matrixRow) { cfg.Policy = policy }})
	}
	caps := []matrixChoice{
		{"tiny", func(cfg *matrixRow) { cfg.MaxEntries = 3 }},
		{"entries", func(cfg *matrixRow) { cfg.MaxEntries = 20 }},
		{"few bytes", func(cfg *matrixRow) { cfg.MaxBytes = 10 * entryOverhead }},
		{"bytes", func(cfg *matrixRow) { cfg.MaxBytes = 1 << 20 }},
		{"both", func(cfg *matrixRow) { cfg.MaxEntries, cfg.MaxBytes = 20, 1<<20 }},
		{"no cap", func(cfg *matrixRow) { cfg.MaxEntries = Unlimited }},
	}
	shards := []matrixChoice{
		{"1 shard", func(cfg *matrixRow) { cfg.Shards = 1 }},
		{"4 shards", func(cfg *matrixRow) { cfg.Shards = 4 }},
		{"1 hash", func(cfg *matrixRow) { cfg.Shards, cfg.hashMask = 1, 0 }},
		{"4 hashes", func(cfg *matrixRow) { cfg.Shards, cfg.hashMask = 2, 1<<63|1 }},
	}
	lifetimes := []matrixChoice{
		{"no TTL", func(*matrixRow) {}},
		{"TTL", func(cfg *matrixRow) { cfg.TTL = 10 * time.Second }},
		{"sliding", func(cfg *matrixRow) { cfg.TTL, cfg.Sliding = 10*time.Second, true }},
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
	return rows
}

// drawConfig adds the options that are not in the matrix.
func drawConfig(t *rapid.T, cfg modelConfig) modelConfig {
	offOr := func(d time.Duration, label string) time.Duration {
		return rapid.SampledFrom([]time.Duration{0, d}).Draw(t, label)
	}
	cfg.RefreshBefore = offOr(4*time.Second, "RefreshBefore")
	cfg.StaleWhileRevalidate = offOr(3*time.Second, "StaleWhileRevalidate")
	cfg.StaleIfError = offOr(5*time.Second, "StaleIfError")
	cfg.NegativeTTL, cfg.ErrorBackoff = 3*time.Second, 4*time.Second
	cfg.ExactClock = rapid.Bool().Draw(t, "ExactClock")
	cfg.Forecast = rapid.IntRange(0, 3).Draw(t, "Forecast") == 3
	cfg.InlineLoads = rapid.Bool().Draw(t, "InlineLoads")
	cfg.LearnCosts = rapid.Bool().Draw(t, "LearnCosts")
	if rapid.Bool().Draw(t, "NotFound") {
		cfg.NotFound = isNoRows
	}
	return cfg
}
