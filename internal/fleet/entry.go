package fleet

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/defter/defter"
	"github.com/defter/defter/internal/erased"
)

// An entry is what the fleet knows of a key: a value, or that there is none.
type entry struct {
	value    erased.Ptr
	absence  error // nil if there is a value
	pinned   bool
	tags     []string
	deadline time.Time     // of the record
	life     time.Duration // from the record's making to its deadline; 0 if that is not known
	born     time.Time     // when the record was made; zero if that is not known
	notAfter time.Time     // zero if it has no hard end
	oneOff   bool          // it answers those who waited for it, and no L1 keeps it, even as stale

	ownTTL       bool          // its life is from Options.TTL
	refreshAfter time.Duration // its own, or 0
	weight       int64
}

func (e *entry) ended() bool { return !e.notAfter.IsZero() && !time.Now().Before(e.notAfter) }

// newEntry settles the options of a Set or a loader.
func (m *Member) newEntry(value erased.Ptr, absence error, opts defter.Options) entry {
	now := time.Now()
	life := m.jittered(cmp.Or(opts.TTL, m.Config.TTL))
	if !opts.ExpiresAt.IsZero() {
		life = opts.ExpiresAt.Sub(now)
	}
	if absence != nil {
		// As in the local cache, options can only shorten the life of "not found".
		if opts.TTL == 0 && opts.ExpiresAt.IsZero() {
			life = MaxLife
		}
		life = min(life, m.jittered(m.Config.NegativeTTL))
	}
	e := entry{value: value, absence: absence, pinned: opts.Pinned, tags: slices.Clone(opts.Tags)}
	e.born, e.refreshAfter, e.weight = now, max(opts.RefreshAfter, 0), opts.Weight
	e.ownTTL = opts.TTL > 0 && opts.ExpiresAt.IsZero() && absence == nil
	e.oneOff = opts.TTL < 0 && opts.ExpiresAt.IsZero()
	// A time so distant that the difference saturates is no limit, and might not fit in a record.
	if left := opts.NotAfter.Sub(now); !opts.NotAfter.IsZero() && left < defter.Forever {
		life, e.notAfter = min(life, left), now.Add(left)
	}
	e.deadline = now.Add(min(max(life, -MaxLife), MaxLife))
	return e
}

func (m *Member) jittered(ttl time.Duration) time.Duration {
	ttl = min(max(ttl, 0), MaxLife)
	return ttl + time.Duration(float64(ttl)*m.localCfg.Jitter*rand.Float64())
}

// localOptions gives L1 an exact deadline, so that neither jitter nor sliding carries an entry past
// its record's.
func (m *Member) localOptions(e *entry) defter.Options {
	if e.oneOff {
		return notKept(e.tags)
	}
	opts := defter.Options{ExpiresAt: e.deadline, NotAfter: e.notAfter, Pinned: e.pinned, Tags: e.tags, Weight: e.weight}
	if left, ok := m.untilRefresh(e); ok {
		opts.RefreshAfter = max(left, 1) // L1 counts from now, and the fleet from the load
	}
	if ttl := m.localCfg.TTL; ttl > 0 && e.absence == nil {
		if own := time.Now().Add(m.jittered(ttl)); own.Before(e.deadline) {
			opts.ExpiresAt = own
		}
	}
	return opts
}

// notKept returns the options of an answer that is only for the callers who wait. The tags keep it from
// one who joined after they were invalidated.
func notKept(tags []string) defter.Options { return defter.Options{TTL: -1, Tags: tags} }

// newDraft encodes the entry, or says why it cannot be shared.
func (m *Member) newDraft(e *entry) (*Draft, error) {
	d := &Draft{deadline: e.deadline}
	d.Record = Record{Absent: e.absence != nil, Pinned: e.pinned, Shape: []byte(m.shape), NotAfter: e.notAfter, Tags: e.tags}
	d.ownTTL, d.RefreshAfter, d.Weight = e.ownTTL, e.refreshAfter, max(e.weight, 0)
	if d.Absent {
		d.Value = encodeAbsence(e.absence)
	} else {
		var err error
		d.Value, err = m.Config.Codec.Marshal(m.values.Value(e.value).Interface())
		if err != nil {
			return nil, m.Config.Errorf("encoding the value: %w", err)
		}
		if !e.oneOff {
			d.window = min(m.localCfg.StaleWindow, MaxLife)
		}
	}
	if !e.notAfter.IsZero() {
		d.window = min(d.window, max(e.notAfter.Sub(e.deadline), 0))
	}
	if size := d.maxSize(); size > m.Config.MaxRecordBytes {
		return nil, m.Config.Errorf("a record of %d bytes exceeds MaxRecordBytes, %d: %w", size, m.Config.MaxRecordBytes, defter.ErrTooLarge)
	}
	return d, nil
}

// decode reads what the server holds for a key.
func (m *Member) decode(found Reading) (*entry, Record, error) {
	if len(found.Data) > m.Config.MaxRecordBytes {
		return nil, Record{}, fmt.Errorf("its %d bytes exceed MaxRecordBytes", len(found.Data))
	}
	r, err := DecodeRecord([]byte(found.Data))
	if err != nil {
		return nil, r, err
	}
	if err := m.checkShape(&r); err != nil {
		return nil, r, err
	}
	if found.Life == Persistent {
		return nil, r, errors.New("it has no expiry")
	}

	e := &entry{pinned: r.Pinned, tags: r.Tags, notAfter: r.NotAfter, refreshAfter: r.RefreshAfter, weight: r.Weight}
	whole, stated := WholeLifeOf(found.Data)
	if stated {
		e.life = duration(whole) - r.Grace
		e.oneOff = e.life <= 0
	}
	left := duration(found.Life)
	if found.Life == Untold { // the cap is for a writer whose clock is ahead
		left = min(r.Expires.Sub(found.Asked), duration(whole))
	}
	e.deadline = found.Asked.Add(left).Add(-r.Grace)
	if stated {
		e.born, e.ownTTL = e.deadline.Add(-e.life), r.hasOwnTTL() && !e.oneOff
	}
	if r.Absent {
		e.absence = decodeAbsence(r.Value)
		return e, r, nil
	}
	e.value = m.values.New()
	return e, r, unmarshal(m.Config.Codec, r.Value, m.values.Value(e.value).Addr().Interface())
}

// duration converts milliseconds that came from the server, and so may be any number.
func duration(ms int64) time.Duration {
	return time.Duration(min(ms, Millis(4*MaxLife))) * time.Millisecond
}

// checkShape finds what a Codec such as JSON would not notice.
func (m *Member) checkShape(r *Record) error {
	switch {
	case r.Version > 1 && string(r.Shape) != m.shape:
		if shape, ok := bytes.CutSuffix(r.Shape, []byte(m.shape[len(m.Config.Shape):])); ok {
			return fmt.Errorf("its shape is %q, not %q", shape, m.Config.Shape)
		}
		return errors.New("its key has another type")
	case r.Version == 1 && !m.ownShape:
		return fmt.Errorf("it has format version 1, and so lacks the shape %q", m.shape)
	case r.Version == 1 && r.typeHash != m.typeHash:
		return errors.New("it holds another type")
	}
	return nil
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
