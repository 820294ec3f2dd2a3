// Floats as bits, and float16 without the processor's help.
#pragma once

#include <stdint.h>
#include <string.h>

static inline float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

// No step is denormal, so a thread that flushes those to zero gets the same result.
static inline float from_float16(uint16_t half) {
    uint32_t magnitude = half & 0x7fffu, sign = (half & 0x8000u) << 16;
    uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7c00 ? 224u : 112u) << 23);
    uint32_t small = to_bits((float)(int32_t)magnitude * 0x1p-24f);
    return from_bits(sign | (magnitude < 0x400 ? small : normal));
}
