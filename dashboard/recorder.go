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
)

// recorder holds the recent past, in bounded memory.
type recorder struct {
	grouped bool

	mu      sync.Mutex // guards the fields below
	last    reading
	latency histogram // of the loads since last
	taken   int       // samples so far
	samples []sample
	periods [periods]period // a ring
}

// period is what the lists remember of maxSamples/periods intervals. Ranking each period apart
// lets the runners-up surface when an older record is forgotten.
type period struct {
	slowest []slowLoad
	groups  tally
}

func newRecorder(first reading, grouped bool) *recorder {
	return &recorder{grouped: grouped, last: first}
}

// current needs mu.
func (r *recorder) current() *period { return &r.periods[r.taken/(maxSamples/periods)%periods] }

func (r *recorder) countMiss(group string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current().groups.add(group)
}

// countLoad reports whether the load is slow enough to be worth describing to addSlowLoad.
func (r *recorder) countLoad(took time.Duration) (slow bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latency.add(took)
	slowest := r.current().slowest
	return len(slowest) < listed || took > slowest[listed-1].Took
}

func (r *recorder) addSlowLoad(load slowLoad) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.current()
	p.slowest = slowestOf(append(p.slowest, load))
}

func (r *recorder) addSample(now reading) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := sample{
		reading: now.since(r.last),
		Span:    now.Time.Sub(r.last.Time),
		LoadP50: r.latency.percentile(50),
		LoadP99: r.latency.percentile(99),
		LoadMax: r.latency.longest,
	}
	r.last, r.latency = now, histogram{}

	if len(r.samples) == maxSamples {
		r.samples = slices.Delete(r.samples, 0, 1)
	}
	r.samples = append(r.samples, s)

	before := r.current()
	r.taken++
	if p := r.current(); p != before {
		*p = period{}
	}
}

// recent returns copies, and empty slices rather than nil ones, which JSON would call null.
func (r *recorder) recent() ([]sample, []slowLoad, *misses) {
	r.mu.Lock()
	samples := append([]sample{}, r.samples...)
	loads := []slowLoad{}
	var groups tally
	for _, p := range r.periods {
		loads = append(loads, p.slowest...)
		groups.merge(p.groups)
	}
	r.mu.Unlock()

	if !r.grouped {
		return samples, slowestOf(loads), nil
	}
	return samples, slowestOf(loads), &misses{Total: groups.total, Exact: !groups.lossy, Groups: groups.top(listed)}
}

func slowestOf(loads []slowLoad) []slowLoad {
	slices.SortStableFunc(loads, func(a, b slowLoad) int { return cmp.Compare(b.Took, a.Took) })
	return loads[:min(len(loads), listed)]
}
