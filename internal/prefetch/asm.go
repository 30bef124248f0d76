//go:build (amd64 || arm64) && gc && !purego

package prefetch

func forWrite(address uintptr)

func forWriteBoth(first, second uintptr)

func forRead(address, bytes uintptr)
