package contender_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter/bench/internal/contender"
)

// A contender that kept nothing, or everything, would win for the wrong reason.
func TestContendersKeepWhatFitsAndNoMore(t *testing.T) {
	const capacity = 1 << 14
	all := slices.Concat(contender.Caches, []contender.Contender{
		contender.OtterCoarse, contender.TheinePool, contender.KioshunAsync, contender.Xsync,
		contender.DefterNoStats, contender.DefterExact, contender.DefterIdle, contender.DefterTagged, contender.DefterLRU, contender.CompatLRU,
	})
	for _, who := range all {
		for _, ttl := range []time.Duration{0, time.Hour} {
			cache, err := contender.NewNumbers(who, contender.Config{Capacity: capacity, TTL: ttl})
			require.NoError(t, err)
			kept := func(keys int) (n int) {
				cache.Fill(keys, func(i int) (uint64, uint64) { return uint64(i), uint64(i) + 1 })
				for key := range uint64(keys) {
					if value, ok := cache.Get(key); ok && value == key+1 {
						n++
					}
				}
				return n
			}
			assert.Equal(t, capacity/8, kept(capacity/8), who.Name)
			if who.Class != contender.Limit {
				assert.InEpsilon(t, capacity, kept(2*capacity), 0.05, who.Name)
			}
			cache.Close()
		}
	}
}
