// Which instruction sets this build has, and whether the processor and the system support them.
#define _DEFAULT_SOURCE
#include "kernels.h"

extern const InstructionSet portable, avx2, avx_vnni, avx512_vnni, amx, neon_dot;

const InstructionSet *const instruction_sets[MOST_INSTRUCTION_SETS + 1] = {
#if defined(__x86_64__)
    &amx,
    &avx512_vnni,
    &avx_vnni,
    &avx2,
#elif defined(__aarch64__)
    &neon_dot,
#endif
    &portable,
};

#ifdef __x86_64__
#include <cpuid.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "x86.h"

enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6, TILE_STATE = 0x60000 };

typedef struct {
    unsigned eax, ebx, ecx, edx;
} Features;

static Features features(unsigned leaf, unsigned subleaf) {
    Features found = {0};
    __get_cpuid_count(leaf, subleaf, &found.eax, &found.ebx, &found.ecx, &found.edx);
    return found;
}

static bool system_saves(unsigned registers) {
    unsigned saved, upper;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(upper) : "c"(0));
    return (saved & registers) == registers;
}

bool has_avx2(void) {
    const unsigned needed = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
    return (features(1, 0).ecx & needed) == needed && system_saves(YMM_STATE) &&
           (features(7, 0).ebx & bit_AVX2);
}

bool has_avx_vnni(void) {
    return has_avx2() && features(7, 0).eax >= 1 && (features(7, 1).eax & bit_AVXVNNI);
}

bool has_avx512_vnni(void) {
    Features extended = features(7, 0);
    return has_avx2() && system_saves(ZMM_STATE) && (extended.ebx & bit_AVX512F) &&
           (extended.ecx & bit_AVX512VNNI);
}

// Linux lets a process use the tiles only once it has asked, as they enlarge its signal frames.
bool has_amx(void) {
#ifdef __linux__
    enum { TILES_AND_INT8 = 3 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return has_avx512_vnni() && system_saves(TILE_STATE) &&
           (features(7, 0).edx & TILES_AND_INT8) == TILES_AND_INT8 &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}
#endif
