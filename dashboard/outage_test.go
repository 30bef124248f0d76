package dashboard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/defter/defter"
)

// outage has the reports at the end of each phase of an outage.
type outage struct{ healthy, hung, failing, recovered report }

// playOutage sends 300 lookups a second, whose callers wait for a second at most. The source works, hangs,
// fails at once and works again, for 15 s each.
func playOutage(t *testing.T, cfg defter.Config[string, string]) (o outage) {
	const perSecond, phase, keys = 300, 15, 200
	synctest.Test(t, func(t *testing.T) {
		cfg.MaxEntries, cfg.TTL = 1000, 2*time.Second
		cache := newCache(t, cfg)
		d, err := New(cache, Config[string]{ShowKeys: true})
		require.NoError(t, err)
		defer d.Close()

		var callers sync.WaitGroup
		defer callers.Wait()
		play := func(load func(context.Context, string) (string, error)) report {
			for i := range phase * perSecond {
				callers.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					defer cancel()
					_, _ = cache.GetOrLoad(ctx, fmt.Sprint("key ", i%keys), load)
				})
				pass(time.Second / perSecond)
			}
			return fixture{d, t, cache}.fetch()
		}
		work := func(context.Context, string) (string, error) {
			time.Sleep(20 * time.Millisecond)
			return succeed()
		}
		errDown, reset := errors.New("secret"), make(chan struct{})

		o.healthy = play(work)
		o.hung = play(func(ctx context.Context, _ string) (string, error) {
			select {
			case <-ctx.Done():
				return "", ctx.Err()
			case <-reset:
				return "", errDown
			}
		})
		close(reset)
		o.failing = play(func(context.Context, string) (string, error) { return "", errDown })
		o.recovered = play(work)
	})
	return o
}

func isStuck(load slowLoad) bool { return load.Outcome == outcomeStuck }

func TestAnOutageIsReportedAsItIsNow(t *testing.T) {
	o := playOutage(t, defter.Config[string, string]{StaleIfError: time.Hour})
	assert.Greater(t, o.healthy.Recent.Stats.HitRatio(), 0.5)
	assert.False(t, slices.ContainsFunc(o.healthy.SlowLoads, isStuck))

	assert.Zero(t, o.hung.Recent.Stats.HitRatio())
	require.Len(t, o.hung.SlowLoads, listed)
	for _, load := range o.hung.SlowLoads {
		assert.Equal(t, outcomeStuck, load.Outcome)
		assert.Greater(t, load.Took, 14*time.Second, "the longest stuck are listed")
		assert.Len(t, load.Keys, 1)
	}

	recent := o.failing.Recent
	assert.Equal(t, recentSpan, recent.Span.Truncate(time.Second))
	assert.Zero(t, recent.Stats.HitRatio())
	assert.InEpsilon(t, 3000, recent.Stats.FallbackHits, 0.11)
	assert.Equal(t, recent.Stats.Loads, recent.Stats.LoadErrors)
	for _, s := range o.failing.Samples[16:] {
		assert.Zero(t, s.latency, "failures are no part of the latency")
	}

	assert.Zero(t, o.recovered.Recent.Stats.LoadErrors)
	assert.Positive(t, o.recovered.Stats.LoadErrors)
}

func TestInlineLoadsThatHangAreReported(t *testing.T) {
	hung := playOutage(t, defter.Config[string, string]{InlineLoads: true}).hung
	assert.Greater(t, hung.Recent.Stats.AbandonedLoads, uint64(1000))
	assert.Less(t, hung.Recent.Stats.AbandonedLoads, hung.Stats.AbandonedLoads)
}

func TestWhatIsStuckDependsOnWhatIsUsual(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config[string]{})
		for i := range listed {
			f.load(fmt.Sprint(i), 5*time.Second, succeed)
		}
		f.load("once", 50*time.Second, succeed)
		go f.load("private", 30*time.Second, succeed)
		pass(15 * time.Second)
		assert.False(t, slices.ContainsFunc(f.fetch().SlowLoads, isStuck))

		pass(10 * time.Second)
		loads := f.fetch().SlowLoads
		require.Len(t, loads, listed)
		assert.Equal(t, []string{outcomeOK, outcomeStuck}, []string{loads[0].Outcome, loads[1].Outcome})
		assert.NotContains(t, f.json(), "private")
		pass(5 * time.Second)
	})
}

func TestAStuckLoadIsListedBesideSlowerOnesThatEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config[string]{})
		// Embedding the interface hides RunningLoads.
		unlisted := fixture{watch(t, struct{ Cache[string, string] }{f.cache}, Config[string]{}), t, f.cache}
		for i := range listed {
			f.load(fmt.Sprint(i), 9*time.Second, func() (string, error) { return "", errors.New("down") })
		}
		go f.load("k", 4*time.Second, succeed)
		pass(3 * time.Second)
		for keyCount, f := range []fixture{unlisted, f} {
			last := f.fetch().SlowLoads[listed-1]
			assert.Equal(t, slowLoad{Time: last.Time, Took: 3 * time.Second, Outcome: outcomeStuck, KeyCount: keyCount}, last)
		}
		pass(time.Second)
	})
}
