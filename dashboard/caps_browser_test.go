package dashboard

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

// foreseen is a cache with a fixed forecast.
type foreseen struct{ *defter.Cache[string, string] }

func (foreseen) Forecast() []defter.Estimate {
	return []defter.Estimate{
		{Scale: 0.25, HitRatio: 0.2}, {Scale: 0.5, HitRatio: 0.4}, {Scale: 1, HitRatio: 0.6}, {Scale: 2, HitRatio: 0.724}, {Scale: 4, HitRatio: 0.8},
	}
}

func TestBrowserDrawsTheForecast(t *testing.T) {
	needBrowser(t)
	d := watch(t, foreseen{newCache(t, defter.Config[string, string]{MaxBytes: 64 << 20})}, Config[string]{})
	p := open(t, serve(t, "/", withScript(d, `
		const curve = (...points) => ({ MaxEntries: 1, Stats: {}, Forecast: points.map(([Scale, HitRatio]) => ({ Scale, HitRatio })) });
		document.body.dataset.verdicts = [curve([1, 1], [2, 1]), curve([1, 0], [4, 0.5]), curve([1, 0], [2, 0.997])].map(verdict);`)))
	assert.Empty(t, p.console)
	card := p.section("forecast")
	assert.Contains(t, card, "Twice the memory would remove 31% of misses.")
	assert.Regexp(t, `class="line first" d="M[\d.,]+(L[\d.,]+){4}"`, card)
	assert.Regexp(t, ">16 MiB<.*>64 MiB<.*>256 MiB<.*>128 MiB: 72.4%<", card)
	assert.Regexp(t, `Twice the entries would remove no misses\.,.* 25% of misses\.,.* 99\.7% of misses`, p.data("verdicts"))
}

// overfilled reports on a cache with a forecast, after random lookups of 1,900 keys.
func overfilled(t *testing.T, cfg defter.Config[string, string]) report {
	cfg.Forecast = true
	cache := newCache(t, cfg)
	d := watch(t, cache, Config[string]{})
	r := rand.New(rand.NewPCG(1, 1))
	for range 50_000 {
		key := strconv.Itoa(r.IntN(1900))
		if _, ok := cache.Get(key); !ok {
			require.NoError(t, cache.Set(key, key))
		}
	}
	d.tick()
	return d.report()
}

func TestBrowserSpeaksOfTheCapThatBinds(t *testing.T) {
	needBrowser(t)
	p := look(t, overfilled(t, defter.Config[string, string]{MaxEntries: 1000, MaxBytes: 64 << 20}))
	assert.Regexp(t, "Twice the entries would remove.*>250<.*>1K<.*>4K<", p.section("forecast"))
	assert.NotContains(t, p.section("forecast"), "memory")
	assert.Regexp(t, "<h2>Entries, the tighter cap</h2>.*used <b>1K</b>.*cap <b>1K</b>", p.section("size"))

	ten := func(string, string) int64 { return 10 }
	p = look(t, overfilled(t, defter.Config[string, string]{MaxEntries: 1500, MaxWeight: 10_000, Size: ten}))
	assert.Regexp(t, "Twice the weight and entries would remove.*Above 15K, the cap on entries must grow too", p.section("forecast"))
	assert.Regexp(t, "<h2>Weight, the tighter cap</h2>.*used <b>10K</b>.*cap <b>10K</b>", p.section("size"))
	assert.Contains(t, p.section("now"), `<dt>Weight</dt><dd class="figure">10K</dd><dd class="detail">of 10K</dd>`)
	assert.Regexp(t, "added <b>[1-9].*evicted <b>[1-9]", p.section("weights"))
}

func TestBrowserSaysWhyThereIsNoForecast(t *testing.T) {
	needBrowser(t)
	for want, cfg := range map[string]defter.Config[string, string]{
		"Set Config.Forecast": {MaxEntries: 10},
		"Too few lookups":     {MaxEntries: 10, Forecast: true},
		"has no cap":          {MaxEntries: defter.Unlimited, Forecast: true},
	} {
		assert.Contains(t, look(t, watch(t, newCache(t, cfg), Config[string]{}).report()).section("forecast"), want)
	}
}
