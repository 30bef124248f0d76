package defter

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNewNamesTheFieldAtFault(t *testing.T) {
	type config = Config[int, int]
	for want, cfg := range map[string]config{
		"Unlimited":            {},
		"MaxEntries":           {MaxEntries: -2},
		"MaxBytes":             {MaxBytes: -1},
		"Policy":               {MaxEntries: 1, Policy: NoEviction + 1},
		"Shards":               {MaxEntries: 1, Shards: -1},
		"TTL":                  {MaxEntries: 1, TTL: -1},
		"Jitter is 1.1":        {MaxEntries: 1, Jitter: 1.1},
		"Jitter is NaN":        {MaxEntries: 1, Jitter: math.NaN()},
		"NegativeTTL":          {MaxEntries: 1, NegativeTTL: -1},
		"LoadTimeout":          {MaxEntries: 1, LoadTimeout: -1},
		"MaxLoads":             {MaxEntries: 1, MaxLoads: -1},
		"ErrorBackoff":         {MaxEntries: 1, ErrorBackoff: -1},
		"RefreshBefore":        {MaxEntries: 1, RefreshBefore: -1},
		"StaleWhileRevalidate": {MaxEntries: 1, StaleWhileRevalidate: -1},
		"StaleIfError":         {MaxEntries: 1, StaleIfError: -1},
	} {
		_, err := New(cfg)
		assert.ErrorContains(t, err, want)
	}
}

func TestShardsFollowTheCap(t *testing.T) {
	for _, c := range []struct {
		cfg  Config[int, int]
		want int
	}{
		{Config[int, int]{MaxEntries: 1023}, 1},
		{Config[int, int]{MaxEntries: 1024}, 2},
		{Config[int, int]{MaxBytes: 4 << 20}, 4},
		{Config[int, int]{MaxEntries: 1 << 20, Shards: 1}, 1},
		{Config[int, int]{MaxEntries: 1 << 20, Shards: 100}, 64},
		{Config[int, int]{MaxEntries: Unlimited, Shards: math.MaxInt}, 1024},
		{Config[int, int]{MaxEntries: 1 << 20, Policy: VolatileTTL}, 1},
	} {
		assert.Equal(t, c.want, mustNew(t, c.cfg).Config().Shards, "%+v", c.cfg)
	}
}

func TestHitRatio(t *testing.T) {
	assert.Zero(t, Stats{}.HitRatio())
	assert.Equal(t, 0.6, Stats{Hits: 1, NegativeHits: 2, StaleHits: 3, Misses: 4}.HitRatio())
}
