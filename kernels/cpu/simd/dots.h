/* dots.h: sums of products of bytes. Each 32-bit lane has four unsigned codes, and all lanes share four
 * signed inputs. dot_quads gives each lane's sum of (code - CODE_OFFSET(bits)) * input. */
#pragma once

#include "kernels/cpu/simd/vec.h"

INLINE vec_u32 splat_quad(const int8_t *inputs) {
    uint32_t quad = 0;
    memcpy(&quad, inputs, sizeof quad);
    return (vec_u32){0} + quad;
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD)
#define PAIRS_SATURATE 0

#ifdef __ARM_FEATURE_DOTPROD
#define CODE_OFFSET(bits) ((bits) == 8 ? 128U : 0U) /* Arm wants both sides signed */

INLINE vec_mask add_quad(vec_mask sums, vec_u32 codes, vec_u32 inputs) {
    return vdotq_s32(sums, (int8x16_t)codes, (int8x16_t)inputs);
}
#else
#define CODE_OFFSET(bits) 0U

INLINE vec_mask add_quad(vec_mask sums, vec_u32 codes, vec_u32 inputs) {
#if LANES == 16
    return (vec_mask)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)codes, (__m512i)inputs);
#else
    return (vec_mask)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)codes, (__m256i)inputs);
#endif
}
#endif

INLINE vec_mask dot_quads(const vec_u32 *codes, const int8_t *inputs, size_t quads, uint32_t bits) {
    (void)bits;
    vec_mask sums = {0};
    UNROLLED for (size_t q = 0; q < quads; q++) sums = add_quad(sums, codes[q], splat_quad(inputs + 4 * q));
    return sums;
}

#else
/* Here two neighbours' products are first summed in 16 bits. With 8-bit codes that holds only if the two
 * inputs add up to 128 at most, which the rounding sees to. Splitting the codes takes more instructions. */
#define PAIRS_SATURATE 1
#define CODE_OFFSET(bits) 0U

typedef int16_t vec_pairs __attribute__((vector_size(4 * LANES)));

#ifdef NATIVE
INLINE vec_pairs multiply_pairs(vec_u32 codes, vec_u32 inputs) {
    return (vec_pairs)NATIVE(maddubs_epi16)((native_integers)codes, (native_integers)inputs);
}

INLINE vec_mask join_pairs(vec_pairs pairs) {
    return (vec_mask)NATIVE(madd_epi16)((native_integers)pairs, NATIVE(set1_epi16)(1));
}
#else
INLINE vec_pairs multiply_pairs(vec_u32 codes, vec_u32 inputs) {
    return (vec_pairs)(codes & 0x00FF00FFU) * ((vec_pairs)(inputs << 8 & 0xFF00FF00U) >> 8) +
           (vec_pairs)(codes >> 8 & 0x00FF00FFU) * ((vec_pairs)inputs >> 8);
}

INLINE vec_mask join_pairs(vec_pairs pairs) {
    return ((vec_mask)((vec_u32)pairs << 16) >> 16) + ((vec_mask)pairs >> 16);
}
#endif

INLINE vec_mask dot_quads(const vec_u32 *codes, const int8_t *inputs, size_t quads, uint32_t bits) {
    const size_t together =
        bits == 8 ? 1 : PL_MIN(128U >> bits, quads); /* quads that 16 bits have room for */
    vec_mask sums = {0};
    vec_pairs pairs = {0};
    UNROLLED for (size_t q = 0; q < quads; q++) {
        pairs += multiply_pairs(codes[q], splat_quad(inputs + 4 * q));
        if ((q + 1) % together != 0) continue;
        sums += join_pairs(pairs);
        pairs = (vec_pairs){0};
    }
    return sums;
}
#endif
