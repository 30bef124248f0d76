package forecast

import (
	"math"

	"github.com/defter/defter/internal/budget"
)

const (
	minKeys = 128
	maxKeys = 2048
	// A cache of more entries than this makes do with half of maxKeys, which halves the forecast's cost.
	largeCache = 32 << 10

	// entriesPerKey is what all the miniatures may hold for each of Config.Keys: the sum of Scales, and
	// a quarter more, so that the rate need not follow every small change.
	entriesPerKey = 10
	// What the miniatures take when empty, and for each entry.
	fixedBytes = 64 << 10
	entryBytes = 64
)

var unlimited = budget.Usage{Entries: budget.NoLimit, Bytes: budget.NoLimit}

// Plan returns Config.Keys and Config.Charge for a byte cap. A small cap gets a small sample.
func Plan(maxBytes int64) (keys int, charge int64) {
	if maxBytes == budget.NoLimit {
		return maxKeys, 0
	}
	const perKey = entriesPerKey * entryBytes
	n := min(max(maxBytes/32/perKey, minKeys), maxKeys)
	return int(n), min(fixedBytes+n*perKey, maxBytes/8)
}

// The methods below need f.mu.

func (f *Forecast) rate() float64 { return float64(f.threshold) / (1 << 64) }

// entriesAt estimates how many entries the cache would hold under the limit. Under a byte cap alone,
// an empty cache gives 0.
func (f *Forecast) entriesAt(limit budget.Usage) float64 {
	used := f.cfg.Room.Used.Load()
	if limit.Bytes == budget.NoLimit {
		return float64(limit.Entries)
	}
	filled := float64(max(1, used.Bytes-f.cfg.Charge)) / float64(max(1, limit.Bytes-f.cfg.Charge))
	return min(float64(limit.Entries), float64(used.Entries)/filled)
}

func (f *Forecast) wantedRate() float64 {
	entries := f.entriesAt(f.limit)
	if f.limit == unlimited { // it may be given a cap later
		entries = float64(max(f.cfg.Room.Used.Entries.Load(), 1<<16))
	}
	keys := f.cfg.Keys
	if entries > largeCache {
		keys = min(keys, maxKeys/2)
	}
	return min(1, float64(keys)/entries)
}

// follow keeps up with the cache's caps, and with the size of its entries.
func (f *Forecast) follow() {
	before := f.limit
	f.limit = f.cfg.Room.Limit.Load()
	held, most := 0, f.cfg.Keys*entriesPerKey
	for _, m := range f.miniatures {
		held += m.Len()
	}

	rate := f.rate()
	switch wanted := f.wantedRate(); {
	case held > most:
		rate *= 0.8
	case f.limit.Bytes != budget.NoLimit && f.cfg.Room.Used.Entries.Load() == 0: // nothing says how large entries are
	case rate > wanted*1.25, rate < wanted/2 && held < most/2:
		rate = wanted
	}
	if rate == f.rate() && f.limit == before {
		return
	}
	f.fold()
	if before == unlimited {
		f.curve = curve{}
	} else if was := f.entriesAt(before); was > 0 && f.limit != before {
		f.curve.rescale(f.entriesAt(f.limit) / was)
	}
	f.setRate(rate)
}

// setRate also sizes the miniatures. They keep the keys that are still in the sample.
func (f *Forecast) setRate(rate float64) {
	narrower := rate < f.rate()
	if rate < 1 {
		f.threshold = uint64(rate * (1 << 64))
	} else {
		f.threshold = math.MaxUint64
	}
	for i, m := range f.miniatures {
		if narrower {
			m.DeleteFunc(func(hash uint64, _ Record) bool { return hash > f.threshold })
		}
		m.SetLimit(budget.Usage{
			Entries: scaled(f.limit.Entries, Scales[i], 0, rate),
			Bytes:   scaled(f.limit.Bytes, Scales[i], f.cfg.Charge, rate),
		})
	}
	f.unsettle()
	f.wake()
}

// scaled returns the sample's share of a multiple of the limit, less the charge.
func scaled(limit int64, scale float64, charge int64, rate float64) int64 {
	share := math.Round((float64(limit)*scale - float64(charge)) * rate)
	if limit == budget.NoLimit || share >= budget.NoLimit {
		return budget.NoLimit
	}
	return max(1, int64(share))
}
