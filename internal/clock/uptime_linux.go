package clock

import (
	"syscall"
	"time"
	"unsafe"
)

// uptime returns the time since the machine started, asleep or not.
func uptime() (time.Duration, bool) {
	const clockBoottime = 7
	var now syscall.Timespec
	// Package syscall has no wrapper for this call, and so needs the address.
	_, _, errno := syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clockBoottime, uintptr(unsafe.Pointer(&now)), 0)
	return time.Duration(now.Nano()), errno == 0
}
