package dashboard

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

const (
	maxSamples  = 300
	periods     = 10 // the lists forget a tenth of the charts' time at once
	listed      = 10 // rows in each list
	keysPerLoad = 3

	recentSpan = 10 * time.Second // what the page calls the present
)

// recorder holds the recent past, in bounded memory.
type recorder struct {
	showKeys, grouped bool

	mu      sync.Mutex      // guards the fields below
	points  []point         // oldest first; a sample is the difference of two
	latency histogram       // of the loads that have succeeded since the last point
	taken   int             // samples so far
	periods [periods]period // a ring
}

// A point is a reading, and the latency of the loads since the one before.
type point struct {
	reading
	latency
}

// period is what the lists remember of maxSamples/periods intervals. Ranking each period apart
// lets the runners-up surface when an older record is forgotten.
type period struct {
	began   time.Time // zero if it has not
	slowest []slowLoad
	groups  tally
}

func newRecorder(first reading, showKeys, grouped bool) *recorder {
	r := &recorder{showKeys: showKeys, grouped: grouped, points: []point{{reading: first}}}
	r.periods[0].began = first.Time
	return r
}

func (r *recorder) currentLocked() *period { return &r.periods[r.taken/(maxSamples/periods)%periods] }

func (r *recorder) countMiss(group string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.currentLocked().groups.add(group)
}

// addLoad takes a load that has ended, and a function that returns each of its keys.
func (r *recorder) addLoad(keyCount int, key func(i int) any, took time.Duration, err error) {
	how := outcome(err)
	slow := r.countLoad(took, how == outcomeOK || how == outcomeNotFound)
	if slow {
		r.addSlowLoad(slowLoad{Time: time.Now(), Took: took, Outcome: how, KeyCount: keyCount, Keys: r.keyTexts(keyCount, key)})
	}
}

// keyTexts prints the first few keys, if keys are shown. It runs their String methods, so the caller must not hold mu.
func (r *recorder) keyTexts(count int, key func(i int) any) (texts []string) {
	if !r.showKeys {
		return nil
	}
	for i := range min(count, keysPerLoad) {
		texts = append(texts, keyText(key(i)))
	}
	return texts
}

// countLoad reports whether the load is slow enough to be listed. A failure stays out of the latency, which
// would otherwise improve when the source fails at once.
func (r *recorder) countLoad(took time.Duration, succeeded bool) (slow bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if succeeded {
		r.latency.add(took)
	}
	slowest := r.currentLocked().slowest
	return len(slowest) < listed || took > slowest[listed-1].Took
}

func (r *recorder) addSlowLoad(load slowLoad) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.currentLocked()
	p.slowest = slowestOf(append(p.slowest, load))
}

func (r *recorder) addSample(now reading) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.points) > maxSamples {
		r.points = slices.Delete(r.points, 0, 1)
	}
	r.points = append(r.points, point{now, latency{r.latency.percentile(50), r.latency.percentile(99), r.latency.longest}})
	r.latency = histogram{}

	before := r.currentLocked()
	r.taken++
	if p := r.currentLocked(); p != before {
		*p = period{began: now.Time}
	}
}

// history is a copy of what a recorder holds, with its periods merged.
type history struct {
	points []point
	period
}

func (r *recorder) history() history {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := history{slices.Clone(r.points), period{began: r.currentLocked().began}}
	for _, p := range r.periods {
		h.slowest = append(h.slowest, p.slowest...)
		h.groups.merge(p.groups)
		if !p.began.IsZero() && p.began.Before(h.began) {
			h.began = p.began
		}
	}
	return h
}

func (h history) samples() []sample {
	samples := make([]sample, len(h.points)-1)
	for i, p := range h.points[1:] {
		samples[i] = sample{p.since(h.points[i].reading), p.latency}
	}
	return samples
}

// recent returns the change since the latest point that is recentSpan old, or else since the first.
func (h history) recent(now reading) change {
	for _, p := range slices.Backward(h.points) {
		if now.Time.Sub(p.Time) >= recentSpan {
			return now.since(p.reading)
		}
	}
	return now.since(h.points[0].reading)
}

func slowestOf(loads []slowLoad) []slowLoad {
	slices.SortStableFunc(loads, func(a, b slowLoad) int { return cmp.Compare(b.Took, a.Took) })
	return loads[:min(len(loads), listed)]
}
