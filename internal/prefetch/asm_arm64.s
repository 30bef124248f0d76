//go:build gc && !purego

#include "textflag.h"

TEXT ·forWrite(SB), NOSPLIT, $0-8
	MOVD address+0(FP), R0
	PRFM (R0), PSTL1KEEP
	RET

TEXT ·forWriteBoth(SB), NOSPLIT, $0-16
	MOVD first+0(FP), R0
	PRFM (R0), PSTL1KEEP
	MOVD second+8(FP), R0
	PRFM (R0), PSTL1KEEP
	RET

TEXT ·forRead(SB), NOSPLIT, $0-16
	MOVD address+0(FP), R0
	MOVD bytes+8(FP), R1
	ADD  R0, R1
	AND  $-64, R0

next:
	PRFM (R0), PLDL1KEEP
	ADD  $64, R0
	CMP  R1, R0
	BLO  next
	RET
