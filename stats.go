package defter

import (
	"time"
)

// Stats are a cache's counts since New, and its present size.
type Stats struct {
	// Every lookup counts in exactly one of these, unless DisableStats is set. NegativeHits are
	// loading lookups that a negative entry, a remembered error or the Guard answered.
	Hits, Misses, NegativeHits, StaleHits uint64
	// Loads are the loader calls that have ended, and LoadErrors those that failed; ErrNotFound is
	// not a failure. Coalesced are the lookups that joined a load already under way.
	Loads, LoadErrors, Coalesced uint64
	// Values that were evicted, that expired, and that were refused: for their size, for lack of room, or
	// because they could not be weighed.
	Evictions, Expirations, Rejections uint64
	// LoadTime is the sum over all Loads.
	LoadTime time.Duration
	// Entries is Len. Negatives are the negative entries and remembered errors.
	Entries, Negatives int
	// Bytes is what counts toward MaxBytes. It is 0 unless MaxBytes or Size is set, and under MaxWeight.
	Bytes int64
	// Weight is what counts toward MaxWeight. WeightAdded is the sum over all the values that were stored, and
	// WeightEvicted over those that were evicted. All are 0 without MaxWeight.
	Weight                     int64
	WeightAdded, WeightEvicted uint64
	// NegativeEvictions are the negative entries and remembered errors that were evicted.
	NegativeEvictions uint64

	// ErrorHits are those of the NegativeHits that a remembered error answered.
	ErrorHits uint64
	// FallbackHits are those of the StaleHits that stood in for a load that failed or took too long.
	FallbackHits uint64
	// AbandonedLoads are those that ended because their callers gave up: inline loads, and loads that were
	// still queued. They are not among Loads.
	AbandonedLoads uint64
	// Loading are the loader calls under way, and Queued those that wait because of MaxLoads.
	Loading, Queued int
	// OldestLoad is how long the oldest of the calls under way has been running.
	OldestLoad time.Duration
}

// HitRatio returns the share of lookups that the cache answered, or 0 before the first. A remembered
// error is no answer, nor is a stale value that stands in for a load, so the ratio does not rise while the source is down.
func (s Stats) HitRatio() float64 {
	lookups := s.Hits + s.NegativeHits + s.StaleHits + s.Misses
	if lookups == 0 {
		return 0
	}
	return float64(lookups-s.Misses-s.ErrorHits-s.FallbackHits) / float64(lookups)
}

func (e *engine) stats() Stats {
	// Len and Negatives come from one reading, so that their sum is within the cap.
	used := e.capacity.room.Used.Load()
	negatives := min(used.Entries, e.capacity.negatives.Used.Entries.Load())
	loads, errorHits, fallbackHits := e.loads.Stats(), e.hits.Count.Sum(errorHit), e.hits.Count.Sum(fallbackHit)
	stats := Stats{
		Hits:           e.hits.Count.Sum(hit),
		Misses:         e.hits.Count.Sum(miss),
		NegativeHits:   e.hits.Count.Sum(negativeHit) + errorHits,
		StaleHits:      e.hits.Count.Sum(staleHit) + fallbackHits,
		FallbackHits:   fallbackHits,
		AbandonedLoads: e.abandoned.Load(),
		ErrorHits:      errorHits,
		Loads:          loads.Ended,
		LoadErrors:     loads.Failed,
		LoadTime:       loads.Time,
		Loading:        loads.Running,
		Queued:         loads.Queued,
		OldestLoad:     loads.Oldest,
		Entries:        int(used.Entries - negatives),
		Negatives:      int(negatives),
		Bytes:          used.Bytes,
	}
	if e.cfg.maxWeight != 0 {
		stats.Bytes, stats.Weight = 0, used.Bytes
	}
	e.eachShard(func(s *shard) {
		stats.Coalesced += s.counts.coalesced
		stats.Evictions += s.counts.evictions
		stats.Expirations += s.counts.expirations
		stats.Rejections += s.counts.rejections
		stats.NegativeEvictions += s.counts.negativeEvictions
		if e.cfg.maxWeight != 0 {
			stats.WeightAdded += s.counts.weightAdded
			stats.WeightEvicted += s.counts.weightEvicted
		}
	})
	return stats
}

// The kinds of lookup.
const (
	hit = iota
	miss
	negativeHit
	staleHit
	errorHit
	fallbackHit
)

func (e *engine) countLookup(hash uint64, kind int) {
	e.hits.Count.Add(kind)
	if e.forecast != nil && kind != negativeHit && kind != errorHit { // those find no value under any cap
		e.forecast.lookedUp(hash, kind == hit || kind == staleHit)
	}
}

type shardCounts struct {
	evictions, weightAdded, weightEvicted                 uint64
	expirations, rejections, coalesced, negativeEvictions uint64
}

// An Observer is told of misses and loads, for metrics. Either function may be nil. They are never
// called on a hit or under a lock, but callers wait for them, so they should be quick. A panic in
// one is logged.
type Observer[K comparable] struct {
	// Miss is called for each lookup that counts in Stats.Misses, or would but for DisableStats.
	Miss func(key K)
	// Load is called when a loader ends or times out. It must not change keys.
	Load func(keys []K, took time.Duration, err error)
}
