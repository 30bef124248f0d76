package defter

import (
	"time"

	"github.com/defter/defter/internal/access"
	"github.com/defter/defter/internal/erased"
	"github.com/defter/defter/internal/table"
)

func init() {
	access.Of = func(cache any) access.Cache { return cache.(interface{ access() accessor }).access() }
}

func (c *Cache[K, V]) access() accessor { return accessor{&c.engine} }

// An accessor is an access.Cache, which describes its methods.
type accessor struct{ e *engine }

func (a accessor) Types() (keys, values *erased.Type) { return a.e.keys.Type, a.e.valueConfig.Values }
func (a accessor) Len() int                           { return int(a.e.capacity.values()) }
func (a accessor) Delete(key erased.Ptr)              { a.e.delete(key) }
func (a accessor) InvalidateTag(tags []string)        { a.e.invalidateTags(tags) }
func (a accessor) Clear()                             { a.e.clear() }

func (a accessor) Held(p erased.Ptr) (access.Held, bool) {
	key := a.e.keys.Key(p)
	s := a.e.shardOf(key.Hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := s.heldAttrsLocked(s.values.Find(key))
	if kept == nil && s.remembered(key).notFound {
		return access.Held{Live: true, Tags: s.negatives.Load().attrsLocked(key).tags}, true
	}
	if kept == nil {
		return access.Held{}, false
	}
	held := access.Held{Live: !a.e.clock.Reached(kept.deadline), Deadline: kept.deadline, Weight: kept.weight, Pinned: kept.pinned, Tags: kept.tags}
	held.Expires = a.e.clock.Time(min(kept.deadline, never-1))
	if kept.notAfter != 0 {
		held.NotAfter = a.e.clock.Time(kept.notAfter)
	}
	return held, true
}

func (a accessor) Retime(key erased.Ptr, held access.Held, deadline time.Time) (access.Held, bool) {
	was := held.Deadline
	held.Deadline, held.Expires = a.e.clock.At(deadline), deadline
	moved := a.moveDeadline(key, a.e.valueConfig.Values.New(), held.Deadline, func(old int64) bool {
		return old == was && !a.e.clock.Reached(old)
	})
	return held, moved
}

func (a accessor) ExpireAll(proceed func() bool) {
	e := a.e
	e.supersedeAll()
	keys, value := e.keys.NewList(), e.valueConfig.Values.New()
	e.walk(func(_ *shard, slot table.Slot) { slot.CopyKey(keys.Add()) }, func() bool {
		defer keys.Reset()
		for i := range keys.Len() {
			if !proceed() {
				return false
			}
			deadline := e.clock.At(time.Now().Add(-e.cfg.staleWhileRevalidate)) // which closes that window
			if deadline == 0 {                                                  // the clock does not reach back that far
				e.delete(keys.At(i))
				continue
			}
			a.moveDeadline(keys.At(i), value, deadline, func(old int64) bool { return old > deadline })
		}
		return true
	})
}

// moveDeadline is a touch that leaves the entry its TTL. That needs no room. The value is any variable.
func (a accessor) moveDeadline(p, value erased.Ptr, deadline int64, applies func(old int64) bool) (moved bool) {
	key := a.e.keys.Key(p)
	s, m := a.e.shardOf(key.Hash), a.e.newMutation()
	defer m.finish()
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := s.values.Find(key)
	if !slot.Found() || !applies(deadlineOf(slot)) {
		return false
	}
	slot.CopyValue(value)
	ch := change{op: opStore, by: byTouch, attrs: s.attrsLocked(slot)}
	ch.deadline = bounded(deadline, ch.notAfter)
	m.commitLocked(s, &ch, key, value, slot)
	return true
}
