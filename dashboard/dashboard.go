// Package dashboard serves a live, read-only page about one cache, and the same data as JSON.
//
// The page says what is wrong now, such as loads that fail, are stuck or are queued. It charts the hit
// ratio, the loads and their latency, evictions, and the size against the cap. It lists the slowest
// recent loads and the groups of keys that miss most. It needs no outside assets.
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

	"github.com/defter/defter/tier"
)

const minInterval = 10 * time.Millisecond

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
	Tier tier.Source
}

// Dashboard is an [http.Handler] that reports on one cache. Its memory is bounded, and it adds
// no work to a hit.
type Dashboard struct {
	name     string
	interval time.Duration
	source   source
	tier     tier.Source // or nil
	recorder *recorder
	detach   func()

	mu    sync.Mutex
	timer *time.Timer // nil once closed; guarded by mu
}

// New starts recording what cache does.
func New[K comparable, V any](cache Cache[K, V], cfg Config[K]) (*Dashboard, error) {
	if cache == nil {
		return nil, errNilCache
	}
	d := &Dashboard{name: cfg.Name, interval: cfg.Interval, source: sourceOf(cache, cfg.Group), tier: cfg.Tier}
	return d.start(cfg.ShowKeys, cfg.Group != nil)
}

var errNilCache = errors.New("dashboard: the cache is nil")

func isNilPointer(p any) bool {
	v := reflect.ValueOf(p)
	return v.Kind() == reflect.Pointer && v.IsNil()
}

func (d *Dashboard) start(showKeys, grouped bool) (*Dashboard, error) {
	d.interval = cmp.Or(d.interval, time.Second)
	switch {
	case isNilPointer(d.source.cache):
		return nil, errNilCache
	case d.interval < minInterval:
		return nil, fmt.Errorf("dashboard: Interval is %v, but must be 0 or at least %v", d.interval, minInterval)
	case isNilPointer(d.tier):
		return nil, errors.New("dashboard: Tier is a nil pointer")
	}
	d.recorder = newRecorder(d.read(), showKeys, grouped)
	detach := sync.OnceFunc(d.source.observe(d.recorder))
	d.detach = detach

	// The timer holds the dashboard weakly, so one that is dropped without Close stops too.
	ref := weak.Make(d)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.timer = time.AfterFunc(d.interval, func() {
		if d := ref.Value(); d != nil {
			d.tick()
		} else {
			detach()
		}
	})
	return d, nil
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
