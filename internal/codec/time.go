package codec

import (
	"fmt"
	"io/fs"
	"sync"
	"time"
)

// The kinds of zone. time.Time's own MarshalBinary keeps only an offset, after
// which AddDate goes wrong across a change to summer time.
const (
	zoneUTC = iota
	zoneLocal
	zoneFixed
	zoneNamed
)

func (e *encoder) time(t time.Time) error {
	e.int(t.Unix())
	e.uint(uint64(t.Nanosecond()))
	loc := t.Location()
	if loc == time.UTC {
		e.uint(zoneUTC)
		return nil
	}
	abbreviation, offset := t.Zone()
	switch {
	case loc == time.Local:
		e.uint(zoneLocal)
	case loc.String() == abbreviation && neverChanges(t):
		e.uint(zoneFixed)
	default:
		known, err := loadZone(loc.String())
		if err != nil {
			return err
		}
		if !inZone(t.In(known), abbreviation, offset) {
			return fmt.Errorf("the time zone %q differs from the system's zone of that name", loc)
		}
		e.uint(zoneNamed)
		e.string(loc.String())
		return nil
	}
	e.string(abbreviation)
	e.int(int64(offset))
	return nil
}

func (d *decoder) time() time.Time {
	seconds, nanoseconds, zone := d.int(), d.uint(), d.uint()
	d.require(nanoseconds < 1e9 && zone <= zoneNamed)
	t := time.Unix(seconds, int64(nanoseconds))
	switch zone {
	case zoneLocal, zoneFixed:
		abbreviation, offset := d.string(), d.int()
		d.require(int64(int(offset)) == offset)
		if zone == zoneLocal && inZone(t, abbreviation, int(offset)) {
			return t
		}
		// Also for a local time from elsewhere, which must show the same clock here.
		return t.In(time.FixedZone(abbreviation, int(offset)))
	case zoneNamed:
		loc, err := loadZone(d.string())
		if err == nil {
			return t.In(loc)
		}
		d.fail(err)
	}
	return t.UTC()
}

func neverChanges(t time.Time) bool {
	start, end := t.ZoneBounds()
	return start.IsZero() && end.IsZero()
}

func inZone(t time.Time, abbreviation string, offset int) bool {
	a, o := t.Zone()
	return a == abbreviation && o == offset
}

var zones sync.Map // name to *time.Location, since LoadLocation reads a file each time

func loadZone(name string) (*time.Location, error) {
	if loc, ok := zones.Load(name); ok {
		return loc.(*time.Location), nil
	}
	// A zone has endless spellings, such as Europe/./Oslo, and each would be kept.
	if !fs.ValidPath(name) {
		return nil, fmt.Errorf("invalid time zone name %.64q", name)
	}
	loc, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("loading a time zone: %w", err)
	}
	zones.Store(name, loc)
	return loc, nil
}
