package dashboard

import (
	"errors"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
	"github.com/defter/defter/pagecache"
	"github.com/defter/defter/tier"
)

// watch returns a dashboard that takes a sample only when the test calls tick.
func watch[V any](t *testing.T, cache Cache[string, V], cfg Config[string]) *Dashboard {
	t.Helper()
	cfg.Interval = time.Hour
	d, err := New(cache, cfg)
	require.NoError(t, err)
	t.Cleanup(d.Close)
	return d
}

func newCache(t *testing.T, cfg defter.Config[string, string]) *defter.Cache[string, string] {
	t.Helper()
	cache, err := defter.New(cfg)
	require.NoError(t, err)
	return cache
}

// failingTier's counters grow by 1 to 7 with each step, and it is degraded from the second.
type failingTier struct{ steps atomic.Uint64 }

func (f *failingTier) Stats() tier.Stats {
	n := f.steps.Load()
	return tier.Stats{
		SharedHits: n, Loads: 2 * n, LeaseWaits: 3 * n, Unreadable: 4 * n, Unshared: 5 * n, Errors: 6 * n, Resyncs: 7 * n,
		Pending: int(8 * n), Degraded: n > 1, LastError: errors.New("secret"),
	}
}

func watchFailingTier(t *testing.T) *Dashboard {
	shared := &failingTier{}
	d := watch(t, newCache(t, defter.Config[string, string]{MaxEntries: 10}), Config[string]{Tier: shared})
	for range 2 {
		shared.steps.Add(1)
		d.tick()
	}
	return d
}

func TestTierIsReportedWithoutItsError(t *testing.T) {
	data := request(watchFailingTier(t), http.MethodGet, "/?format=json").Body.String()
	assert.Contains(t, data, `"Tier":{"SharedHits":2,"Loads":4,"LeaseWaits":6,"Unreadable":8,"Unshared":10,"Errors":12,"Resyncs":14,"Pending":16,"Degraded":true}`)
	assert.Contains(t, data, `"Tier":{"SharedHits":1,"Loads":2,"LeaseWaits":3,"Unreadable":4,"Unshared":5,"Errors":6,"Resyncs":7,"Pending":16,"Degraded":true}`)
	assert.NotContains(t, data, "LastError")
	assert.Equal(t, reflect.TypeFor[tier.Stats]().NumField()-1, reflect.TypeFor[tierStats]().NumField())

	_, err := New(newCache(t, defter.Config[string, string]{MaxEntries: 10}), Config[string]{Tier: (*failingTier)(nil)})
	assert.ErrorContains(t, err, "Tier is a nil pointer")
}

func watchPages(t *testing.T) *Dashboard {
	pages, err := pagecache.New(pagecache.Config{MaxBytes: 1 << 20, DefaultTTL: time.Hour})
	require.NoError(t, err)
	d := watch(t, pages, Config[string]{ShowKeys: true})
	site := pages.Handler(http.NotFoundHandler())
	for range 2 {
		for _, method := range []string{http.MethodPost, http.MethodGet, http.MethodGet} {
			request(site, method, "/tea")
		}
		d.tick()
	}
	return d
}

func TestPageCacheIsReported(t *testing.T) {
	r := watchPages(t).report()
	assert.Equal(t, []uint64{3, 1, 2, 1}, []uint64{r.Stats.Hits, r.Stats.Misses, *r.Bypassed, *r.Samples[1].Bypassed})
	assert.Equal(t, []string{"example.com/tea"}, r.SlowLoads[0].Keys)
}

func watchLongGroups(t *testing.T) *Dashboard {
	cache := newCache(t, defter.Config[string, string]{MaxEntries: 10})
	d := watch(t, cache, Config[string]{Group: wholeKey})
	for _, end := range []string{"a", "b", "a", "a"} {
		cache.Get(strings.Repeat("x", 10*maxTextBytes) + end)
	}
	return d
}

func TestLongGroupNamesStayApart(t *testing.T) {
	groups := watchLongGroups(t).report().Misses.Groups
	require.Len(t, groups, 2)
	assert.Equal(t, []uint64{3, 1}, []uint64{groups[0].Misses, groups[1].Misses})
	assert.NotEqual(t, groups[0].Name, groups[1].Name)
	assert.Regexp(t, `^x{200}… #[0-9a-f]{1,16}$`, groups[0].Name)
}
