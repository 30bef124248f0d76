// Package dashboard serves a live, read-only page about one cache, and the same data as JSON.
//
// The page charts the hit ratio, memory against the cap, evictions, load latency and the loads
// under way. It lists the slowest recent loads and the groups of keys that miss most. It needs no
// outside assets.
//
// It never shows a value, nor the text of an error or a panic, which may quote one. It shows
// keys only with [Config.ShowKeys]. It has no login: mount it where only operators can reach it.
package dashboard

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"
	"weak"

	"github.com/defter/defter"
	"github.com/defter/defter/tier"
)

const minInterval = 10 * time.Millisecond

// Cache is what a dashboard needs of a cache. A [*defter.Cache] is one, and so are a page cache
// and the drop-ins in compat.
type Cache[K comparable, V any] interface {
	Stats() defter.Stats
	Config() defter.Config[K, V]
	Observe(defter.Observer[K]) (stop func())
}

type forecaster interface{ Forecast() []defter.Estimate }

// Config describes a dashboard. The zero value works.
type Config[K comparable] struct {
	// Name is the page's title.
	Name string
	// Group names the group of a key that missed, such as its prefix or its tenant. The names
	// are shown whatever ShowKeys says. It runs on every miss, on the caller's goroutine, so it
	// must be quick and safe for concurrent use. If it is nil, no groups are listed.
	Group func(key K) string
	// ShowKeys shows the keys of the slowest loads.
	ShowKeys bool
	// Interval is the time between two points of a chart. The page covers 300 of them.
	// 0 means one second; the least is 10 ms.
	Interval time.Duration
	// Tier is the shared tier behind the cache, such as a *redistier.Tier, if there is one.
	Tier interface{ Stats() tier.Stats }
}

// Dashboard is an [http.Handler] that reports on one cache. Its memory is bounded, and it adds
// no work to a hit.
type Dashboard struct {
	name       string
	interval   time.Duration
	read       func() reading
	forecaster forecaster // nil if the cache is not one
	recorder   *recorder
	detach     func()

	mu    sync.Mutex
	timer *time.Timer // nil once closed; guarded by mu
}

// New starts recording what cache does.
func New[K comparable, V any](cache Cache[K, V], cfg Config[K]) (*Dashboard, error) {
	interval := cmp.Or(cfg.Interval, time.Second)
	if cache == nil || cache == (*defter.Cache[K, V])(nil) {
		return nil, errors.New("dashboard: the cache is nil")
	}
	if interval < minInterval {
		return nil, fmt.Errorf("dashboard: Interval is %v, but must be 0 or at least %v", interval, minInterval)
	}
	if v := reflect.ValueOf(cfg.Tier); v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("dashboard: Tier is a nil pointer")
	}
	read := func() reading { return readingOf(cache, cfg) }
	rec := newRecorder(read(), cfg.Group != nil)
	detach := sync.OnceFunc(cache.Observe(observer(rec, cfg)))
	d := &Dashboard{name: cfg.Name, interval: interval, read: read, recorder: rec, detach: detach}
	d.forecaster, _ = cache.(forecaster)

	// The timer holds the dashboard weakly, so one that is dropped without Close stops too.
	ref := weak.Make(d)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.timer = time.AfterFunc(interval, func() {
		if d := ref.Value(); d != nil {
			d.tick()
		} else {
			detach()
		}
	})
	return d, nil
}

// observer runs the user's code, Group and a key's String method, outside the recorder's lock.
func observer[K comparable](rec *recorder, cfg Config[K]) defter.Observer[K] {
	o := defter.Observer[K]{
		Load: func(keys []K, took time.Duration, err error) {
			if slow := rec.countLoad(took); !slow {
				return
			}
			load := slowLoad{Time: time.Now(), Took: took, Outcome: outcome(err), KeyCount: len(keys)}
			if cfg.ShowKeys {
				for _, key := range keys[:min(len(keys), keysPerLoad)] {
					load.Keys = append(load.Keys, keyText(key))
				}
			}
			rec.addSlowLoad(load)
		},
	}
	if cfg.Group != nil {
		o.Miss = func(key K) { rec.countMiss(groupName(cfg.Group(key))) }
	}
	return o
}

func (d *Dashboard) tick() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.recorder.addSample(d.read())
		d.timer.Reset(d.interval)
	}
}

// Close stops the recording, and leaves the cache as it is. Later requests get status 503.
// It is optional: a dashboard that is no longer reachable stops by itself.
func (d *Dashboard) Close() {
	d.detach()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
}

func (d *Dashboard) closed() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.timer == nil
}
