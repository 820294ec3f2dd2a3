#ifdef __x86_64__
#include <immintrin.h>

#define LANES 8
#define TARGET __attribute__((target("avx2,avxvnni")))
#include "vectors.h"
#include "x86.h"

enum { TILE_ROWS = 4, TILE_PANELS = 1, INPUT_OFFSET = 0 };

typedef struct {
    __m256i low, high;
} Inputs;

INLINE Inputs load_inputs(const char *x) {
    return (Inputs){(__m256i)load_repeated(x), (__m256i)load_repeated(x + 4)};
}

INLINE Ints add_dots(Ints sums, Inputs x, Ints low, Ints high) {
    __m256i half = _mm256_dpbusd_avx_epi32((__m256i)sums, x.low, (__m256i)low);
    return (Ints)_mm256_dpbusd_avx_epi32(half, x.high, (__m256i)high);
}

#include "int8_product.h"

const InstructionSet avx_vnni = {
    "avx-vnni", has_avx_vnni, &avx2_floats, multiply_int8, INT8_DEPTH,
};
#endif
