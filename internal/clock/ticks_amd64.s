//go:build gc && !purego

#include "textflag.h"

TEXT ·ticks(SB), NOSPLIT, $0-8
	RDTSC
	SHLQ $32, DX
	ORQ  DX, AX
	MOVQ AX, ret+0(FP)
	RET

// The counter runs at the processor's nominal speed, which is a gigahertz or more.
TEXT ·recentTicks(SB), NOSPLIT, $0-8
	MOVQ $(1<<20), ret+0(FP)
	RET
