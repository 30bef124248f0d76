package fleettest

import (
	"errors"
	"sync/atomic"
)

// Tap has before called ahead of each of the instance's round trips, which it may hold up or fail. Nil
// removes it.
func (in *Instance) Tap(before func() error) { in.tap.Store(&before) }

// Trip is for the instance's client to call. An error stands for a failed round trip.
func (in *Instance) Trip() error {
	if before := in.tap.Load(); before != nil && *before != nil {
		return (*before)()
	}
	return nil
}

// atTrip runs do before the nth round trip from now, and counts them all.
func (in *Instance) atTrip(n int64, do func() error) *atomic.Int64 {
	trips := new(atomic.Int64)
	in.Tap(func() error {
		count := trips.Add(1)
		if count == n {
			return do()
		}
		return nil
	})
	return trips
}

// CountTrips counts round trips from now on.
func (in *Instance) CountTrips() *atomic.Int64 { return in.atTrip(0, nil) }

// FailTrip makes the nth round trip from now fail.
func (in *Instance) FailTrip(n int64) (trips *atomic.Int64) {
	return in.atTrip(n, func() error { return errors.New("lost") })
}

// Interleave runs op, and runs other just before op's nth round trip. It reports whether there was one.
func Interleave(in *Instance, n int64, op, other func()) bool {
	trips := in.atTrip(n, func() error {
		other()
		return nil
	})
	op()
	in.Tap(nil)
	return trips.Load() >= n
}
