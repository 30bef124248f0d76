//go:build gc && !purego

#include "textflag.h"

TEXT ·forWrite(SB), NOSPLIT, $0-8
	MOVQ address+0(FP), AX
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which the assembler has no name for
	RET

TEXT ·forWriteBoth(SB), NOSPLIT, $0-16
	MOVQ first+0(FP), AX
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08
	MOVQ second+8(FP), AX
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08
	RET

TEXT ·forRead(SB), NOSPLIT, $0-16
	MOVQ address+0(FP), AX
	MOVQ bytes+8(FP), BX
	ADDQ AX, BX
	ANDQ $-64, AX

next:
	PREFETCHT0 (AX)
	ADDQ       $64, AX
	CMPQ       AX, BX
	JCS        next
	RET
