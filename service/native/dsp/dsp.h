/* The front end: bytes to samples, samples to the model's rate, samples to frames.
 *
 * Nothing here keeps state but the normaliser, whose array the caller owns. A frame is a pure
 * function of its index and the input around it, so no split or batch can change its value.
 */
#ifndef STAPES_DSP_H
#define STAPES_DSP_H

#include <stdint.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

/* In the order of stapes.audio.pcm.SAMPLE_BYTES. */
enum encoding { S16, F32, MULAW, ALAW, U8, S24, S32, F64 };

/* Mirrored by stapes.audio.resample. */
struct resampler {
    int64_t up, down; /* output j lies at input position j x down / up */
    int64_t phases;   /* equal to `up`, or fewer, and then neighbours are interpolated */
    int64_t taps;     /* a multiple of 16 */
    const float *table; /* [phases + 1, taps] */
};

#define INLINE static inline __attribute__((always_inline))

typedef float quartet __attribute__((vector_size(16), aligned(4)));
typedef float octet __attribute__((vector_size(32), aligned(4)));

/* Code that is compiled again for AVX does the same sums in the same order. */
extern int stapes_has_avx;

EXPORT void stapes_decode(const uint8_t *data, int64_t count, int64_t encoding, int64_t channels,
                          int64_t channel, float *samples);

EXPORT void stapes_resample(const struct resampler *resampler, const float *input,
                            int64_t input_first, int64_t first, int64_t count, float *output);

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

/* Keeps every later square and sum finite. NaN becomes zero. */
static inline float bounded(double value, double limit) {
    return (float)(value > limit ? limit : value < -limit ? -limit : value == value ? value : 0);
}

#endif
