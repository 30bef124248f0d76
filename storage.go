package defter

import (
	"cmp"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/defter/defter/internal/cacheline"
	"github.com/defter/defter/internal/clock"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
	"github.com/defter/defter/internal/tags"
)

// storage is the part of a cache that holds entries: the shards, and what they share. It knows of a
// load only that a write supersedes it.
type storage struct {
	// Fixed by New.
	keys         *erased.Keys
	shards       []*shard
	clock        *clock.Clock
	byRecency    bool          // a hit must take the shard's lock, to move its entry
	plainWrites  bool          // no feature needs more of a Set than setPlain does
	defaultTTL   time.Duration // Forever if there is none
	retention    time.Duration // how long past its deadline a value may still be served
	forecast     *forecast     // nil without Config.Forecast
	sizer        *sizer        // nil unless bytes or weights are counted
	cfg          settings
	adapter      adapter
	onOwnRefresh func() // is told of each entry with a RefreshAfter of its own

	valueConfig, negativeConfig, setConfig *table.Config
	tagConfig                              *tags.Config
	sweeper                                *clock.Alarm
	spareRemovals                          *sync.Pool

	closed   atomic.Bool
	_        cacheline.Pad
	capacity capacity
	tagLog   tags.Log
}

func (st *storage) init(cfg *settings, keys *erased.Keys, values *erased.Type, adapter adapter) {
	st.cfg, st.keys, st.adapter = *cfg, keys, adapter
	st.clock = clock.New(cfg.exactClock)
	st.defaultTTL, st.retention = cmp.Or(cfg.ttl, Forever), max(cfg.staleWhileRevalidate, cfg.staleIfError)
	st.byRecency = cfg.policy == LRU || cfg.policy == VolatileLRU
	st.sizer = newSizer(cfg, keys, values)
	st.plainWrites = cfg.policy <= LFU && st.sizer == nil && !cfg.hasOnRemove && !cfg.forecast && !cfg.sliding && !st.refreshes()
	st.sweeper = clock.NewAlarm(st.clock, st, (*storage).sweep)
	st.spareRemovals = new(sync.Pool) // apart, or the list of all pools would keep a dropped cache alive
	st.capacity.init(cfg.limit(), cfg.shards)
	st.tagLog.Init()

	st.valueConfig = (&table.Config{
		Keys:    keys,
		Values:  values,
		Texts:   st.texts(),
		Due:     st.dueOf,
		Shared:  reloadColumn.Set(),
		Columns: st.fixedColumns(),
		Ghosts:  cfg.policy == Adaptive || cfg.policy == LFU,
	}).Init()
	st.negativeConfig = negativeConfig(st.valueConfig, st.countsHeap())
	st.setConfig = table.SetConfig(keys)
	st.tagConfig = tags.NewConfig(st.valueConfig)

	setPolicy := policySetter(cfg.policy, &st.capacity, cfg.shards)
	st.shards = make([]*shard, cfg.shards)
	for i := range st.shards {
		s := &shard{st: st}
		st.shards[i] = s
		s.values.Init(st.valueConfig)
		s.due.Store(never)
		setPolicy(s, i)
	}
}

// texts says which string keys lie in the table's rows.
func (st *storage) texts() table.Texts {
	switch {
	case st.cfg.hasOnRemove || st.cfg.hasSize && st.countsHeap():
		return table.NoTexts // OnRemove would need a string made for each key, and Size charges for the string
	case st.countsHeap():
		return table.FixedTexts
	default:
		return table.FittedTexts
	}
}

func (st *storage) shardOf(hash uint64) *shard { return st.shards[hash&uint64(len(st.shards)-1)] }

// shardsFrom yields every shard, starting with that of the hash.
func (st *storage) shardsFrom(hash uint64) iter.Seq[*shard] {
	return func(yield func(*shard) bool) {
		for i := range uint64(len(st.shards)) {
			if !yield(st.shardOf(hash + i)) {
				return
			}
		}
	}
}

// eachShard calls visit under the lock of each shard in turn.
func (st *storage) eachShard(visit func(*shard)) {
	for s := range st.shardsFrom(0) {
		s.mu.Lock()
		visit(s)
		s.mu.Unlock()
	}
}

// walk offers gather each entry, live or not, under its shard's lock. After each segment it calls use, under no
// lock, and stops if that returns false. Each key that stays present is offered once.
func (st *storage) walk(gather func(*shard, table.Slot), use func() bool) {
	for s := range st.shardsFrom(0) {
		visit := func(slot table.Slot) { gather(s, slot) }
		for from, more := uint64(0), true; more; more = from != 0 {
			s.mu.Lock()
			if order := st.exactOrder(); order != nil {
				order.scan(visit)
			} else {
				from = s.values.Scan(from, visit)
			}
			s.mu.Unlock()
			if !use() {
				return
			}
		}
	}
}

// pairs are copies of keys and their values, for use once a lock is released.
type pairs struct{ keys, values erased.List }

func (st *storage) newPairs() pairs { return pairs{st.keys.NewList(), st.valueConfig.Values.NewList()} }

func (p *pairs) len() int { return p.keys.Len() }

func (p *pairs) add(slot table.Slot) {
	slot.CopyKey(p.keys.Add())
	slot.CopyValue(p.values.Add())
}

func (p *pairs) reset() {
	p.keys.Reset()
	p.values.Reset()
}
