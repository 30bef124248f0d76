//go:build gc && !purego

#include "textflag.h"

TEXT ·ticks(SB), NOSPLIT, $0-8
	MRS  CNTVCT_EL0, R0
	MOVD R0, ret+0(FP)
	RET

// The counter runs at anything from a megahertz to a gigahertz.
TEXT ·recentTicks(SB), NOSPLIT, $0-8
	MRS  CNTFRQ_EL0, R0
	LSR  $10, R0
	MOVD R0, ret+0(FP)
	RET
