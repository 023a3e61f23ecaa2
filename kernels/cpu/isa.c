#include "kernels/cpu/isa.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const pl_simd pl_simd_portable, pl_simd_avx2, pl_simd_avx512, pl_simd_avx512_bf16, pl_simd_neon;
extern const pl_integers pl_integers_portable, pl_integers_avx2, pl_integers_avx2_vnni, pl_integers_avx512,
    pl_integers_avx512_vnni, pl_integers_neon;

enum { AVX2 = 1, AVX_VNNI = 2, AVX512 = 4, AVX512_VNNI = 8, AVX512_BF16 = 16, DOT_PRODUCTS = 32 };

/* Slowest first. */
static const pl_isa sets[] = {
    {.name = "portable", .simd = &pl_simd_portable, .integers = &pl_integers_portable},
#if defined(__x86_64__)
    {.name = "avx2", .simd = &pl_simd_avx2, .integers = &pl_integers_avx2, .needs = AVX2},
    {.name = "avx2-vnni",
     .simd = &pl_simd_avx2,
     .integers = &pl_integers_avx2_vnni,
     .needs = AVX2 | AVX_VNNI},
#ifndef PL_WITHOUT_AVX512
    {.name = "avx512", .simd = &pl_simd_avx512, .integers = &pl_integers_avx512, .needs = AVX2 | AVX512},
    {.name = "avx512-vnni",
     .simd = &pl_simd_avx512,
     .integers = &pl_integers_avx512_vnni,
     .needs = AVX2 | AVX512 | AVX512_VNNI},
    {.name = "avx512-bf16",
     .simd = &pl_simd_avx512_bf16,
     .integers = &pl_integers_avx512_vnni,
     .needs = AVX2 | AVX512 | AVX512_VNNI | AVX512_BF16},
#endif
#elif defined(__aarch64__)
    {.name = "neon", .simd = &pl_simd_neon, .integers = &pl_integers_neon, .needs = DOT_PRODUCTS},
#endif
};

#if defined(__x86_64__)
#include <cpuid.h>

static uint32_t features(void) {
    unsigned basic[4] = {0}, later[4] = {0};
    __get_cpuid(1, &basic[0], &basic[1], &basic[2], &basic[3]);
    __get_cpuid_count(7, 1, &later[0], &later[1], &later[2], &later[3]);
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (basic[2] & bit_F16C);
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return (avx2 ? AVX2 : 0) | (later[0] & 1U << 4 ? AVX_VNNI : 0) | (avx512 ? AVX512 : 0) |
           (__builtin_cpu_supports("avx512vnni") ? AVX512_VNNI : 0) | (later[0] & 1U << 5 ? AVX512_BF16 : 0);
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

static uint32_t features(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? DOT_PRODUCTS : 0;
}
#else
static uint32_t features(void) {
    return 0;
}
#endif

static bool is_amd(void) {
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

/* Zen 5, which is AMD's family 26, gains a fifth by it. Zen 4 loses a quarter. */
bool pl_isa_prefetches_to_l1(void) {
#ifdef __x86_64__
    unsigned basic[4] = {0};
    __get_cpuid(1, &basic[0], &basic[1], &basic[2], &basic[3]);
    return is_amd() && (basic[0] >> 8 & 15) + (basic[0] >> 20 & 255) >= 26;
#else
    return false;
#endif
}

static bool runs_here(const pl_isa *isa) {
    return (isa->needs & ~features()) == 0;
}

/* On Intel's cores, one instruction on bfloat16 pairs is slower than the two on floats that it replaces. So
 * only AMD's use it by default. */
static bool gains_here(const pl_isa *isa) {
    return runs_here(isa) && (!(isa->needs & AVX512_BF16) || is_amd());
}

const pl_isa *pl_isa_fastest(void) {
    size_t i = PL_COUNT(sets) - 1;
    while (i > 0 && !gains_here(&sets[i])) i--;
    return &sets[i];
}

const pl_isa *pl_isa_choose(pl_status *st) {
    const char *wanted = getenv("PLIMSOLL_CPU_ISA");
    if (!wanted || !*wanted) return pl_isa_fastest();
    char valid[128] = "";
    for (size_t i = 0; i < PL_COUNT(sets); i++) {
        if (!runs_here(&sets[i])) continue;
        if (strcmp(wanted, sets[i].name) == 0) return &sets[i];
        size_t used = strlen(valid);
        (void)snprintf(valid + used, sizeof valid - used, "%s%s", i ? ", " : "", sets[i].name);
    }
    pl_fail(st, PL_INVALID,
            "PLIMSOLL_CPU_ISA is \"%.64s\", which is not an instruction set of this processor: unset it, or "
            "use one of %s",
            wanted, valid);
    return NULL;
}
