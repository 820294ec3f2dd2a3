// The int8 product's multiply-adds a second on each instruction set, and then the core's VNNI peak.
// It has the embedded model's matrices, which do not fit in the second-level cache together.
#define _DEFAULT_SOURCE
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "matrix.h"
#include "x86.h"

enum { STREAMS = 32, FRAMES = 4, LAYERS = 6, KINDS = 5, WIDEST = 1280, TURNS = 40 };
static const size_t shapes[KINDS][2] = {{256, 1280}, {256, 1280}, {320, 256}, {256, 512}, {512, 256}};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int by_size(const void *a, const void *b) { return *(double *)a < *(double *)b ? -1 : 1; }

static double median(double values[TURNS]) {
    qsort(values, TURNS, sizeof *values, by_size);
    return values[TURNS / 2];
}

// Independent sums, with nothing to load.
__attribute__((target("avx512f,avx512vnni"))) static double vnni_peak(void) {
    enum { SUMS = 16, ROUNDS = 200000 };
    __m512i sums[SUMS] = {0}, bytes = _mm512_set1_epi32(rand());
    const double began = now();
    for (int round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 16
        for (int i = 0; i < SUMS; i++) __asm__ volatile("vpdpbusd %1, %1, %0" : "+v"(sums[i]) : "v"(bytes));
    }
    return 64.0 * SUMS * ROUNDS / (now() - began);
}

static double step_rate(Matrix *matrices, const char *rows, float *out) {
    double done = 0;
    const double began = now();
    for (Matrix *matrix = matrices; matrix < matrices + LAYERS * KINDS; matrix++) {
        for (int frame = 0; frame < FRAMES; frame++) matrix_multiply(matrix, rows, STREAMS, out);
        done += (double)(FRAMES * STREAMS * matrix->inputs * matrix->outputs);
    }
    return done / (now() - began);
}

int main(void) {
    static float weights[WIDEST * WIDEST];
    static _Alignas(CACHE_LINE) float out[STREAMS * WIDEST];
    static _Alignas(CACHE_LINE) char rows[STREAMS * WIDEST];
    for (size_t i = 0; i < WIDEST * WIDEST; i++) weights[i] = (float)(rand() % 201 - 100);
    for (size_t i = 0; i < sizeof rows; i++) rows[i] = (char)(48 + rand() % 16);  // usable as scales too
    for (const InstructionSet *const *set = instruction_sets; set[1]; set++) {
        if (!(*set)->runs_here()) continue;
        Matrix matrices[LAYERS * KINDS];
        for (size_t i = 0; i < LAYERS * KINDS; i++) {
            const size_t *shape = shapes[i % KINDS];
            if (!matrix_pack(matrices + i, *set, true, (Stored){.data = weights}, shape[0], shape[1])) return 1;
        }
        double rates[TURNS], peaks[TURNS];
        for (int turn = 0; turn < TURNS; turn++) {
            rates[turn] = step_rate(matrices, rows, out);
            peaks[turn] = has_avx512_vnni() ? vnni_peak() : 0;
        }
        printf("%s %g %g\n", (*set)->name, median(rates), median(peaks));
        for (size_t i = 0; i < LAYERS * KINDS; i++) matrix_free(matrices + i);
    }
}
