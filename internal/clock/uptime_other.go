//go:build !linux && !darwin

package clock

import "time"

// uptime is not needed on Windows, whose monotonic clock runs while the machine sleeps.
func uptime() (time.Duration, bool) { return 0, false }
