/* A real FFT of any even size, on eight frames at once: Stockham passes over half as many complex
 * points. Twiddle k is the pair (cos, sin) of -2 pi k / size. */
#include "dsp.h"

/* One value from each of eight frames. Lanes never mix. */
enum { LANES = 8 };
typedef octet lanes;

typedef struct {
    lanes re, im;
} point;

INLINE point add(point a, point b) { return (point){a.re + b.re, a.im + b.im}; }
INLINE point subtract(point a, point b) { return (point){a.re - b.re, a.im - b.im}; }

INLINE point turn(point a, const float *twiddles, int64_t k) {
    float c = twiddles[2 * k], s = twiddles[2 * k + 1];
    return (point){a.re * c - a.im * s, a.re * s + a.im * c};
}

/* `stride` transforms of 4 x `groups` points each become 4 x `stride` of `groups` points. */
INLINE void pass_of_four(int64_t groups, int64_t stride, const float *restrict twiddles,
                         const point *restrict from, point *restrict to) {
    const int64_t quarter = groups * stride;
    for (int64_t p = 0; p < groups; p++) {
        for (int64_t q = 0; q < stride; q++) {
            const point *x = from + q + stride * p;
            point *y = to + q + stride * 4 * p;
            point even_sum = add(x[0], x[2 * quarter]), even_gap = subtract(x[0], x[2 * quarter]);
            point odd_sum = add(x[quarter], x[3 * quarter]);
            point odd_gap = subtract(x[quarter], x[3 * quarter]);
            point odd_turned = {odd_gap.im, -odd_gap.re};
            y[0] = add(even_sum, odd_sum);
            y[stride] = turn(add(even_gap, odd_turned), twiddles, 2 * p * stride);
            y[2 * stride] = turn(subtract(even_sum, odd_sum), twiddles, 4 * p * stride);
            y[3 * stride] = turn(subtract(even_gap, odd_turned), twiddles, 6 * p * stride);
        }
    }
}

INLINE void pass_of_any(int64_t radix, int64_t groups, int64_t stride,
                        const float *restrict twiddles, const point *restrict from,
                        point *restrict to) {
    const int64_t part = groups * stride;
    for (int64_t p = 0; p < groups; p++) {
        for (int64_t q = 0; q < stride; q++) {
            const point *x = from + q + stride * p;
            for (int64_t k = 0; k < radix; k++) {
                point sum = x[0];
                for (int64_t j = 1, angle = k; j < radix; j++) {
                    sum = add(sum, turn(x[j * part], twiddles, 2 * angle * part));
                    angle += angle + k < radix ? k : k - radix;
                }
                to[q + stride * (radix * p + k)] = turn(sum, twiddles, 2 * p * k * stride);
            }
        }
    }
}

/* Overwrites `signal` and `scratch`, of `size` each, and fills size / 2 + 1 of `power`. */
INLINE void power_spectrum(int64_t size, const float *twiddles, lanes *signal, lanes *scratch,
                           lanes *power) {
    const int64_t half = size / 2;
    point *from = (point *)signal, *to = (point *)scratch;
    for (int64_t left = half, stride = 1; left > 1;) {
        int64_t radix = left % 4 ? 2 : 4;
        while (left % radix) radix++;
        left /= radix;
        if (radix == 4) pass_of_four(left, stride, twiddles, from, to);
        else pass_of_any(radix, left, stride, twiddles, from, to);
        stride *= radix;
        point *done = to;
        to = from;
        from = done;
    }
    for (int64_t k = 0; k <= half; k++) {
        point a = from[k == half ? 0 : k], b = from[k == 0 ? 0 : half - k];
        point even = {a.re + b.re, a.im - b.im}, odd = {a.im + b.im, b.re - a.re};
        point bin = add(even, turn(odd, twiddles, k));
        power[k] = (bin.re * bin.re + bin.im * bin.im) * 0.25f;
    }
}
