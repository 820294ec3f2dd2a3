#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define TARGET __attribute__((target("avx512f,avx512vnni")))
#include "vectors.h"
#include "x86.h"

enum { TILE_ROWS = 8, INPUT_OFFSET = 0 };

typedef struct {
    __m512i low, high;
} Inputs;

INLINE Inputs load_inputs(const char *x) {
    return (Inputs){(__m512i)load_repeated(x), (__m512i)load_repeated(x + 4)};
}

INLINE Ints add_dots(Ints sums, Inputs x, Ints low, Ints high) {
    __m512i half = _mm512_dpbusd_epi32((__m512i)sums, x.low, (__m512i)low);
    return (Ints)_mm512_dpbusd_epi32(half, x.high, (__m512i)high);
}

#include "int8_product.h"

const InstructionSet avx512_vnni = {"avx512-vnni", has_avx512_vnni, &avx2_floats, multiply_int8};
#endif
