//go:build !((amd64 || arm64) && gc && !purego)

package prefetch

func forWrite(uintptr) {}

func forWriteBoth(_, _ uintptr) {}

func forRead(_, _ uintptr) {}
