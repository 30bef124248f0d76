package redistier

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/defter/defter"
)

// An entry is what the fleet knows of a key: a value, or that there is none.
type entry[V any] struct {
	value    V
	absent   bool
	pinned   bool
	tags     []string
	deadline time.Time // of the record
}

// newEntry settles the options of a Set or a loader.
func (t *Tier[V]) newEntry(value V, absent bool, opts defter.Options) entry[V] {
	now := time.Now()
	life := t.jittered(cmp.Or(opts.TTL, t.cfg.TTL))
	if !opts.ExpiresAt.IsZero() {
		life = opts.ExpiresAt.Sub(now)
	}
	if absent {
		// As in the local cache, options can only shorten the life of "not found".
		if opts.TTL == 0 && opts.ExpiresAt.IsZero() {
			life = maxLife
		}
		life = min(life, t.jittered(t.cfg.NegativeTTL))
	}
	life = min(max(life, -maxLife), maxLife)
	return entry[V]{value, absent, opts.Pinned, slices.Clone(opts.Tags), now.Add(life)}
}

func (t *Tier[V]) jittered(ttl time.Duration) time.Duration {
	ttl = min(max(ttl, 0), maxLife)
	return ttl + time.Duration(float64(ttl)*t.localCfg.Jitter*rand.Float64())
}

// staleWindow is how long past its deadline L1 may serve a value, and so reload it.
func (t *Tier[V]) staleWindow() time.Duration {
	return min(max(t.localCfg.StaleWhileRevalidate, t.localCfg.StaleIfError), maxLife)
}

// localOptions gives L1 an exact deadline, so that neither jitter nor sliding carries an entry past
// its record's.
func (t *Tier[V]) localOptions(e *entry[V]) defter.Options {
	opts := defter.Options{ExpiresAt: e.deadline, Pinned: e.pinned, Tags: e.tags}
	if ttl := t.localCfg.TTL; ttl > 0 && !e.absent {
		if own := time.Now().Add(t.jittered(ttl)); own.Before(e.deadline) {
			opts.ExpiresAt = own
		}
	}
	return opts
}

// newDraft encodes the entry, or says why it cannot be shared.
func (t *Tier[V]) newDraft(e *entry[V]) (*draft, error) {
	d := &draft{record: record{absent: e.absent, pinned: e.pinned, typeHash: t.typeHash, tags: e.tags}, deadline: e.deadline}
	if !e.absent {
		var err error
		if d.value, err = t.cfg.Codec.Marshal(e.value); err != nil {
			return nil, fmt.Errorf("redistier: encoding the value: %w", err)
		}
		d.window = t.staleWindow()
	}
	if size := d.maxSize(); size > t.cfg.MaxRecordBytes {
		return nil, fmt.Errorf("redistier: a record of %d bytes exceeds MaxRecordBytes, %d: %w", size, t.cfg.MaxRecordBytes, defter.ErrTooLarge)
	}
	return d, nil
}

// decode reads what Redis holds for a key, which expires there at the given time.
func (t *Tier[V]) decode(data string, expires time.Time) (e *entry[V], r record, err error) {
	if len(data) > t.cfg.MaxRecordBytes {
		return e, r, fmt.Errorf("its %d bytes exceed MaxRecordBytes", len(data))
	}
	if r, err = decodeRecord([]byte(data)); err != nil {
		return e, r, err
	}
	if r.typeHash != t.typeHash { // a Codec such as JSON would not notice
		return e, r, errors.New("it holds another type")
	}
	e = &entry[V]{absent: r.absent, pinned: r.pinned, tags: r.tags, deadline: expires.Add(-r.grace)}
	if !r.absent {
		err = unmarshal(t.cfg.Codec, r.value, &e.value)
	}
	return e, r, err
}

// unmarshal turns a Codec's panic into an error, or one bad record would fail its key until it expires.
func unmarshal(codec defter.Codec, data []byte, value any) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the Codec panicked: %v", r)
		}
	}()
	return codec.Unmarshal(data, value)
}
