package clock

import (
	"encoding/binary"
	"syscall"
	"time"
)

// uptime returns the time since the machine started, asleep or not. The kernel moves the time of that start
// with each step of the wall clock.
func uptime() (time.Duration, bool) {
	timeval, err := syscall.Sysctl("kern.boottime")
	if err != nil || len(timeval) < 12 {
		return 0, false
	}
	seconds, micros := binary.NativeEndian.Uint64([]byte(timeval)), binary.NativeEndian.Uint32([]byte(timeval[8:]))
	return time.Since(time.Unix(int64(seconds), 1000*int64(micros))), true
}
