// Stands in for the compiler's header, so that VNNI kernels build as portable code through SIMDe.
#include <string.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>

#include "float16.h"

// Older releases of SIMDe lack these three.
#undef _mm512_cvtph_ps
#undef _mm512_mask_loadu_ps
#undef _mm512_mask_storeu_ps

static inline __m512 _mm512_cvtph_ps(__m256i packed) {
    uint16_t halves[16];
    memcpy(halves, &packed, sizeof halves);
    __m512 values;
    for (int lane = 0; lane < 16; lane++) values[lane] = from_float16(halves[lane]);
    return values;
}

static inline __m512 _mm512_mask_loadu_ps(__m512 values, unsigned mask, const float *source) {
    for (int lane = 0; lane < 16; lane++) if (mask >> lane & 1) values[lane] = source[lane];
    return values;
}

static inline void _mm512_mask_storeu_ps(float *target, unsigned mask, __m512 values) {
    for (int lane = 0; lane < 16; lane++) if (mask >> lane & 1) target[lane] = values[lane];
}

// AVX-VNNI's instruction is AVX-512's in another encoding.
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32

// Without this the compiler would still be free to use the real instructions.
#define target(features) unused
