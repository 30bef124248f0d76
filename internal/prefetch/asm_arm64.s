//go:build gc && !purego

#include "textflag.h"

TEXT ·forWrite(SB), NOSPLIT, $0-8
	MOVD address+0(FP), R0
	PRFM (R0), PSTL1KEEP
	RET
