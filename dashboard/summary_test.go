package dashboard

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTallyFindsFrequentNamesAmongMany(t *testing.T) {
	const total = 50_000
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, 1e6)
	var counted tally
	exact := map[string]uint64{}
	for i := range total {
		name := fmt.Sprint(zipf.Uint64())
		if i >= total*3/4 && i%2 == 0 {
			name = "latecomer"
		}
		counted.add(name)
		exact[name]++
		require.LessOrEqual(t, len(counted.counts), maxGroups)
	}
	assert.True(t, counted.lossy)
	top := counted.top(listed)
	assert.ElementsMatch(t, []string{"0", "latecomer"}, []string{top[0].Name, top[1].Name})
	for _, g := range top {
		assert.LessOrEqual(t, g.Misses, exact[g.Name])
		assert.InDelta(t, exact[g.Name], g.Misses, total/(maxGroups+1))
	}
}

func TestPercentilesAreWithinFivePercent(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		var h histogram
		all := make([]time.Duration, 100)
		for i := range all {
			all[i] = time.Duration(math.Exp(7 + 20*r.Float64()))
			h.add(all[i])
		}
		slices.Sort(all)
		require.InEpsilon(t, all[49], h.percentile(50), 0.05)
		require.InEpsilon(t, all[98], h.percentile(99), 0.05)
	}
	for _, extreme := range []time.Duration{0, math.MaxInt64} {
		var h histogram
		h.add(extreme)
		assert.Equal(t, extreme, h.percentile(50))
	}
}

func TestKeyText(t *testing.T) {
	type pair struct {
		Shop string
		ID   int
	}
	for key, want := range map[any]string{
		42:                             "42",
		nil:                            "<nil>",
		pair{"a", 1}:                   "{a 1}",
		&url.URL{Path: "/p"}:           "/p",
		"<b>çay</b>":                   "<b>çay</b>",
		"":                             `""`,
		"a\nb\x00\xff":                 `"a\nb\x00\xff"`,
		"\u202eabc":                    `"\u202eabc"`,
		"a" + strings.Repeat("é", 1e3): "a" + strings.Repeat("é", 99) + "…",
	} {
		assert.Equal(t, want, keyText(key))
	}
	assert.Regexp(t, `^0x[0-9a-f]+$`, keyText(&pair{Shop: "secret"}))
}
