/* A polyphase filter. Every instruction set adds in the same order, so all give the same bits. */
#include "dsp.h"

enum { WAYS = 4 };

/* Four dot products. The compiler loads a filter that they share only once. */
INLINE void dots(const float *const signals[WAYS], const float *const filters[WAYS], int64_t taps,
                 float sums[WAYS]) {
    octet even[WAYS] = {0}, odd[WAYS] = {0};
    for (int64_t i = 0; i < taps / 8; i += 2) {
        for (int way = 0; way < WAYS; way++) {
            const octet *x = (const octet *)signals[way], *w = (const octet *)filters[way];
            even[way] += x[i] * w[i];
            odd[way] += x[i + 1] * w[i + 1];
        }
    }
    for (int way = 0; way < WAYS; way++) {
        octet sum = even[way] + odd[way];
        quartet half = (quartet){sum[0], sum[1], sum[2], sum[3]};
        half += (quartet){sum[4], sum[5], sum[6], sum[7]};
        sums[way] = (half[0] + half[2]) + (half[1] + half[3]);
    }
}

/* Outputs that lie `up` apart use the same row of the table, so they are made together. */
INLINE void filter_exactly(const struct resampler *resampler, const float *input, int64_t origin,
                           int64_t first, int64_t count, float *output) {
    const int64_t up = resampler->up, down = resampler->down, taps = resampler->taps;
    for (int64_t i = 0; i < smaller(up, count); i++) {
        const float *signal = input + ((first + i) * down / up - origin);
        const float *row = resampler->table + (first + i) * down % up * taps;
        const int64_t last = (count - 1 - i) / up;
        for (int64_t n = 0; n <= last; n += WAYS) {
            const float *signals[WAYS], *const rows[WAYS] = {row, row, row, row};
            float sums[WAYS];
            for (int way = 0; way < WAYS; way++)
                signals[way] = signal + smaller(n + way, last) * down;
            dots(signals, rows, taps, sums);
            for (int way = 0; way < WAYS; way++)
                output[i + smaller(n + way, last) * up] = sums[way];
        }
    }
}

INLINE void filter_between_rows(const struct resampler *resampler, const float *input,
                                int64_t origin, int64_t first, int64_t count, float *output) {
    const int64_t up = resampler->up, taps = resampler->taps;
    for (int64_t i = 0; i < count; i += 2) {
        const float *signals[WAYS], *rows[WAYS];
        float weights[2], sums[WAYS];
        for (int n = 0; n < 2; n++) {
            const int64_t position = (first + smaller(i + n, count - 1)) * resampler->down;
            const int64_t phase = position % up * resampler->phases;
            signals[2 * n] = signals[2 * n + 1] = input + (position / up - origin);
            rows[2 * n] = resampler->table + phase / up * taps;
            rows[2 * n + 1] = rows[2 * n] + taps;
            weights[n] = (float)(phase % up) / (float)up;
        }
        dots(signals, rows, taps, sums);
        for (int n = 0; n < smaller(2, count - i); n++)
            output[i + n] = sums[2 * n] + weights[n] * (sums[2 * n + 1] - sums[2 * n]);
    }
}

INLINE void filter(const struct resampler *resampler, const float *input, int64_t input_first,
                   int64_t first, int64_t count, float *output) {
    const int64_t origin = input_first + resampler->taps / 2 - 1;
    if (resampler->phases == resampler->up)
        filter_exactly(resampler, input, origin, first, count, output);
    else
        filter_between_rows(resampler, input, origin, first, count, output);
}

int stapes_has_avx;

#ifdef __x86_64__
#include <cpuid.h>

__attribute__((constructor)) static void detect_avx(void) {
    const unsigned avx_and_xsave = 1u << 28 | 1u << 27;
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & avx_and_xsave) != avx_and_xsave) return;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    stapes_has_avx = (a & 6) == 6; /* the system saves the wide registers */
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
    if (stapes_has_avx) {
        filter_avx(resampler, input, input_first, first, count, output);
        return;
    }
#endif
    filter(resampler, input, input_first, first, count, output);
}
