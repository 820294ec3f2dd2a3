/* A polyphase filter. Every instruction set adds in the same order, so all give the same bits. */
#include "dsp.h"

typedef float octet __attribute__((vector_size(32), aligned(4)));

#define INLINE static inline __attribute__((always_inline))

INLINE float dot(const float *signal, const float *filter, int64_t taps) {
    const octet *x = (const octet *)signal, *w = (const octet *)filter;
    octet a = x[0] * w[0], b = x[1] * w[1], c = x[2] * w[2], d = x[3] * w[3];
    for (int64_t i = 4; i < taps / 8; i += 4) {
        a += x[i] * w[i];
        b += x[i + 1] * w[i + 1];
        c += x[i + 2] * w[i + 2];
        d += x[i + 3] * w[i + 3];
    }
    a = (a + b) + (c + d);
    lanes half = (lanes){a[0], a[1], a[2], a[3]} + (lanes){a[4], a[5], a[6], a[7]};
    return (half[0] + half[2]) + (half[1] + half[3]);
}

INLINE void filter(const struct resampler *resampler, const float *input, int64_t input_first,
                   int64_t first, int64_t count, float *output) {
    const int64_t up = resampler->up, down = resampler->down, taps = resampler->taps;
    const int64_t phases = resampler->phases, whole = down / up, rest = down % up;
    const float *table = resampler->table;
    int64_t start = first * down / up - taps / 2 + 1 - input_first, phase = first * down % up;
    for (int64_t i = 0; i < count; i++) {
        if (phases == up) {
            output[i] = dot(input + start, table + phase * taps, taps);
        } else {
            const float *row = table + phase * phases / up * taps;
            float weight = (float)(phase * phases % up) / (float)up;
            float before = dot(input + start, row, taps);
            output[i] = before + weight * (dot(input + start, row + taps, taps) - before);
        }
        phase += rest;
        start += whole + (phase >= up);
        phase -= phase >= up ? up : 0;
    }
}

#ifdef __x86_64__
#include <cpuid.h>

static int has_avx;

__attribute__((constructor)) static void detect_avx(void) {
    const unsigned avx_and_xsave = 1u << 28 | 1u << 27;
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & avx_and_xsave) != avx_and_xsave) return;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    has_avx = (a & 6) == 6; /* the system saves the wide registers */
}

__attribute__((target("avx"))) static void filter_avx(const struct resampler *resampler,
                                                      const float *input, int64_t input_first,
                                                      int64_t first, int64_t count, float *output) {
    filter(resampler, input, input_first, first, count, output);
}
#endif

/* Outputs `first` onwards. input[0] is sample `input_first`; it must cover all their taps. */
void stapes_resample(const struct resampler *resampler, const float *input, int64_t input_first,
                     int64_t first, int64_t count, float *output) {
#ifdef __x86_64__
    if (has_avx) {
        filter_avx(resampler, input, input_first, first, count, output);
        return;
    }
#endif
    filter(resampler, input, input_first, first, count, output);
}
