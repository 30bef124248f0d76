package defter

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/internal/race"
)

func TestSetAllocatesNothing(t *testing.T) {
	const size = 1000
	for name, tc := range map[string]struct {
		cfg  Config[int, int]
		opts Options
	}{
		"plain":    {},
		"own TTL":  {opts: Options{TTL: time.Minute}},
		"sliding":  {opts: Options{TTL: time.Minute, Sliding: true}},
		"pinned":   {opts: Options{Pinned: true}},
		"OnRemove": {cfg: Config[int, int]{OnRemove: func(int, int, Cause) {}}},
		"MaxBytes": {cfg: Config[int, int]{MaxBytes: 1 << 20}},
	} {
		for policy := Adaptive; policy <= NoEviction; policy++ {
			t.Run(fmt.Sprint(name, "/", policy), func(t *testing.T) {
				tc.cfg.MaxEntries, tc.cfg.Policy, tc.cfg.TTL = size, policy, time.Hour
				c, key := mustNew(t, tc.cfg), 0
				var failure error
				overwriteAndAdd := func() {
					if tc.opts.Pinned || policy == NoEviction {
						c.Delete(key - size)
					}
					for range 2 {
						if err := c.SetWith(key, key, tc.opts); err != nil {
							failure = err
						}
					}
					key++
				}
				for range 5 * size {
					overwriteAndAdd()
				}
				allocs := testing.AllocsPerRun(size, overwriteAndAdd)
				if tc.cfg.OnRemove == nil || !race.Enabled { // with which a sync.Pool drops what it is given
					assert.Zero(t, allocs)
				}
				require.NoError(t, failure)
				assert.Equal(t, size, c.Len())
			})
		}
	}
}

func TestGetOfConvertedBytesAllocatesNothing(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy Policy) {
		c := mustNew(t, Config[string, string]{MaxEntries: 10, Policy: policy, TTL: time.Hour, Sliding: true})
		require.NoError(t, c.Set("present", "v"))
		keys := [][]byte{[]byte("present"), []byte("absent")}
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			for _, key := range keys {
				c.Get(string(key))
			}
		}))
		assert.InDelta(t, 0.5, c.Stats().HitRatio(), 0)
	})
}

func TestAnObserverMayKeepAKeyOfConvertedBytes(t *testing.T) {
	c := mustNew(t, Config[string, string]{MaxEntries: 10})
	var missed []string
	c.Observe(Observer[string]{Miss: func(key string) { missed = append(missed, key) }})
	buffer := []byte("key 0")
	for range 3 {
		c.Get(string(buffer))
		buffer[4]++
	}
	assert.Equal(t, []string{"key 0", "key 1", "key 2"}, missed)
}
