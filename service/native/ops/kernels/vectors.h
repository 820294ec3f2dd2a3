// Vectors of LANES values, in the notation that GCC and Clang share.
// The including file defines LANES, and TARGET as the attribute that selects its instructions.
#pragma once

#include <string.h>

#include "kernels.h"

#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLLED _Pragma("GCC unroll 8")

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));

INLINE Floats splat(float value) { return value - (Floats){0}; }

INLINE Ints load_ints(const void *source) {
    Ints value;
    memcpy(&value, source, sizeof value);
    return value;
}

INLINE Floats load(const float *source) { return (Floats)load_ints(source); }

INLINE void store(float *target, Floats value) { memcpy(target, &value, sizeof value); }

// Four bytes, repeated in every lane.
INLINE Ints load_repeated(const void *source) {
    int32_t value;
    memcpy(&value, source, sizeof value);
    return value + (Ints){0};
}

// Reads the next panel at the pace that finishes it together with this one.
typedef struct {
    uintptr_t address;
    size_t step;
} Prefetcher;

INLINE void prefetch(Prefetcher *ahead) {
    __builtin_prefetch((const void *)ahead->address);
    ahead->address += ahead->step;
}
