// What the x86 instruction sets share.
#pragma once

#include "kernels.h"

bool has_avx2(void);
bool has_avx_vnni(void);
bool has_avx512_vnni(void);
bool has_amx(void);

extern const FloatKernels avx2_floats, avx512_floats;
extern const InstructionSet avx512_vnni;
