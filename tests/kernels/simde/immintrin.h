// Stands in for the compiler's header, so that VNNI kernels build as portable code through SIMDe.
#include <string.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/dpbusd.h>

// AVX-VNNI's instruction is AVX-512's in another encoding.
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32

// Without this the compiler would still be free to use the real instructions.
#define target(features) unused
