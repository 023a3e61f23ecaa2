/* vec.h: a vector of floats in the widest registers that the compiler was given. Arithmetic and comparisons
 * are the compiler's own operators; only what those cannot say is written for each instruction set. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "common/tensor/dtype.h"

#define INLINE static inline __attribute__((always_inline))
#ifdef PL_CHECKED
#define UNROLLED /* with a sanitizer's checks in every copy, the tiles would take many minutes to compile */
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

#if defined(__AVX512F__)
#define LANES 16
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define ODD_LANES 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31
#define NATIVE(name) _mm512_##name
#elif defined(__AVX2__)
#define LANES 8
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14
#define ODD_LANES 1, 3, 5, 7, 9, 11, 13, 15
#define NATIVE(name) _mm256_##name
#else
#define LANES 4
#define EVEN_LANES 0, 2, 4, 6
#define ODD_LANES 1, 3, 5, 7
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t vec_mask __attribute__((vector_size(4 * LANES))); /* what a comparison gives */
typedef uint32_t vec_u32 __attribute__((vector_size(4 * LANES)));
typedef uint16_t vec_u16 __attribute__((vector_size(2 * LANES)));
typedef float vec_unaligned __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef uint16_t vec_u16_unaligned __attribute__((vector_size(2 * LANES), aligned(1), may_alias));

INLINE vec load(const void *from) {
    return *(const vec_unaligned *)from;
}

INLINE void store(void *to, vec v) {
    *(vec_unaligned *)to = v;
}

#define LINE_BYTES 64

/* Into the L2 cache only. A request for the L1 holds one of its few buffers until memory answers, which costs
 * a quarter of the bandwidth on Zen 4. */
INLINE void ask_for_line(const void *address) {
    __builtin_prefetch(address, 0, 2);
}

/* The same for a line of each of several streams, on a processor that may have buffers enough. */
INLINE void ask_for_lines(const uintptr_t *streams, size_t count, size_t offset, bool to_l1) {
    if (to_l1) {
        UNROLLED for (size_t i = 0; i < count; i++)
            __builtin_prefetch((const void *)(streams[i] + offset), 0, 3);
    } else {
        UNROLLED for (size_t i = 0; i < count; i++) ask_for_line((const void *)(streams[i] + offset));
    }
}

INLINE vec splat(float x) {
    return x - (vec){0};
}

INLINE vec choose(vec_mask mask, vec yes, vec no) {
    return (vec)((mask & (vec_mask)yes) | (~mask & (vec_mask)no));
}

#ifdef NATIVE
#include <immintrin.h>

INLINE vec multiply_add(vec a, vec b, vec c) {
    return NATIVE(fmadd_ps)(a, b, c);
}

/* These two give `b` if either is NaN. */
INLINE vec larger(vec a, vec b) {
    return NATIVE(max_ps)(a, b);
}

INLINE vec smaller(vec a, vec b) {
    return NATIVE(min_ps)(a, b);
}

#if LANES == 16
typedef __m512i native_integers;
typedef __m256i native_halves;

/* Bit i is set if a[i] >= b[i]. */
INLINE uint32_t lanes_at_least(vec a, vec b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
}

INLINE vec load_int8(const void *from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from)));
}

/* Loads bytes, and extends each by its sign. */
INLINE vec_u16 extend_bytes(const void *from) {
    return (vec_u16)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
}
#else
typedef __m256i native_integers;
typedef __m128i native_halves;

INLINE uint32_t lanes_at_least(vec a, vec b) {
    return (uint32_t)_mm256_movemask_ps((vec)(a >= b));
}

INLINE vec load_int8(const void *from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from)));
}

INLINE vec_u16 extend_bytes(const void *from) {
    return (vec_u16)_mm_cvtepi8_epi16(_mm_loadl_epi64(from));
}
#endif

INLINE vec from_f16(vec_u16 halves) {
    return NATIVE(cvtph_ps)((native_halves)halves);
}

INLINE vec_u16 to_f16(vec v) {
    return (vec_u16)NATIVE(cvtps_ph)(v, _MM_FROUND_TO_NEAREST_INT);
}

#else /* any processor */
#ifdef __aarch64__
#include <arm_neon.h>
#endif

INLINE vec multiply_add(vec a, vec b, vec c) {
#if defined(__aarch64__)
    return vfmaq_f32(c, a, b);
#elif defined(__FP_FAST_FMAF)
    return (vec){fmaf(a[0], b[0], c[0]), fmaf(a[1], b[1], c[1]), fmaf(a[2], b[2], c[2]),
                 fmaf(a[3], b[3], c[3])};
#else
    return a * b + c;
#endif
}

INLINE vec larger(vec a, vec b) {
    return choose(a > b, a, b);
}

INLINE vec smaller(vec a, vec b) {
    return choose(a < b, a, b);
}

INLINE uint32_t lanes_at_least(vec a, vec b) {
    vec_mask bits = (a >= b) & (vec_mask){1, 2, 4, 8};
    return (uint32_t)(bits[0] | bits[1] | bits[2] | bits[3]);
}

#ifdef __aarch64__
INLINE vec load_int8(const void *from) {
    uint32_t bytes = 0;
    memcpy(&bytes, from, sizeof bytes);
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(bytes)))));
}

INLINE vec_u16 extend_bytes(const void *from) {
    uint32_t bytes = 0;
    memcpy(&bytes, from, sizeof bytes);
    return vreinterpret_u16_s16(vget_low_s16(vmovl_s8(vcreate_s8(bytes))));
}

INLINE vec from_f16(vec_u16 halves) {
    return vcvt_f32_f16(vreinterpret_f16_u16(halves));
}

INLINE vec_u16 to_f16(vec v) {
    return vreinterpret_u16_f16(vcvt_f16_f32(v));
}
#else
INLINE vec load_int8(const void *from) {
    const int8_t *bytes = from;
    return (vec){bytes[0], bytes[1], bytes[2], bytes[3]};
}

INLINE vec_u16 extend_bytes(const void *from) {
    const int8_t *bytes = from;
    return (vec_u16){(uint16_t)bytes[0], (uint16_t)bytes[1], (uint16_t)bytes[2], (uint16_t)bytes[3]};
}

INLINE vec from_f16(vec_u16 halves) {
    vec_u32 bits = __builtin_convertvector(halves, vec_u32);
    vec_mask magnitude = (vec_mask)(bits & 0x7FFFU);
    vec_mask normal = (magnitude << 13) + ((127 - 15) << 23);
    vec value = choose(magnitude < 0x400, __builtin_convertvector(magnitude, vec) * 0x1p-24F,
                       (vec)(normal | ((magnitude >= 0x7C00) & 0x7F800000)));
    return (vec)((vec_u32)value | (bits & 0x8000U) << 16);
}

INLINE vec_u16 to_f16(vec v) {
    return (vec_u16){pl_f32_to_f16(v[0]), pl_f32_to_f16(v[1]), pl_f32_to_f16(v[2]), pl_f32_to_f16(v[3])};
}
#endif
#endif

/* multiply_add, with the sum left in its register. Left to choose, GCC copies a tile's sums to and fro. */
INLINE vec accumulate(vec sum, vec a, vec b) {
#ifdef NATIVE
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return multiply_add(a, b, sum);
#endif
}

/* The same with a splat of *b, which AVX-512 folds into the one instruction. */
INLINE vec accumulate_from(vec sum, vec a, const float *b) {
#if LANES == 16
    __asm__("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(a), "m"(*b));
    return sum;
#else
    return accumulate(sum, a, splat(*b));
#endif
}

INLINE vec_u16 load_halves(const void *from) {
    return *(const vec_u16_unaligned *)from;
}

INLINE void store_halves(void *to, vec_u16 halves) {
    *(vec_u16_unaligned *)to = halves;
}

INLINE vec_u32 widen_halves(vec_u16 halves) {
#ifdef NATIVE /* GCC 12 would widen each half of the vector apart */
    return (vec_u32)NATIVE(cvtepu16_epi32)((native_halves)halves);
#else
    return __builtin_convertvector(halves, vec_u32);
#endif
}

INLINE vec from_bf16(vec_u16 halves) {
    return (vec)(widen_halves(halves) << 16);
}

/* An E4M3 code's fields, moved to those of a float16, make its value over PL_TILE_E4M3_DIVISOR, subnormals
 * included. Its NaN becomes a number. */
INLINE vec load_e4m3(const void *from) {
    return from_f16(extend_bytes(from) << 7 & 0xBF80);
}

INLINE vec_u16 to_bf16(vec v) {
    vec_u32 bits = (vec_u32)v;
    vec_mask is_nan = (vec_mask)(bits & 0x7FFFFFFFU) > 0x7F800000;
    vec rounded = choose(is_nan, (vec)(bits | 0x400000U), (vec)(bits + 0x7FFFU + (bits >> 16 & 1U)));
    return __builtin_convertvector((vec_u32)rounded >> 16, vec_u16);
}

/* Of the two vectors laid end to end. */
INLINE vec evens(vec a, vec b) {
    return __builtin_shufflevector(a, b, EVEN_LANES);
}

INLINE vec odds(vec a, vec b) {
    return __builtin_shufflevector(a, b, ODD_LANES);
}

INLINE vec_mask first_lanes(size_t count) {
    return (vec_mask){EVEN_LANES} < (int32_t)(2 * count);
}

INLINE float sum_of_lanes(vec v) {
    UNROLLED for (int left = LANES; left > 1; left /= 2) v = evens(v, v) + odds(v, v);
    return v[0];
}

INLINE float largest_lane(vec v) {
    UNROLLED for (int left = LANES; left > 1; left /= 2) v = larger(evens(v, v), odds(v, v));
    return v[0];
}

/* Within 3e-7 of exp(x), relatively, for x up to 88. It gives 0 below -87, and keeps NaN. */
INLINE vec exponential(vec x) {
    const float rounder = 0x1.8p23F + 127; /* adding it leaves a biased exponent in the lowest bits */
    vec biased = multiply_add(x, splat((float)M_LOG2E), splat(rounder));
    vec power = biased - rounder;
    vec rest = multiply_add(power, splat(-0x1.62e4p-1F), x); /* ln 2, in two parts */
    rest = multiply_add(power, splat(-0x1.7f7d1cp-20F), rest);
    static const float series[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
    vec sum = splat(1.0F / 720);
    UNROLLED for (size_t i = 0; i < PL_COUNT(series); i++) sum = multiply_add(sum, rest, splat(series[i]));
    return choose(x < -87.0F, splat(0), sum * (vec)((vec_u32)biased << 23));
}
