/* recode.h: from a checkpoint's arrays to a quantised matrix. Both back ends run this same code, on their own
 * threads, so they hold the same bits. A call writes only what belongs to its row and its chunk or group.
 *     for each row of the piece, and item below pl_recode_items(m, piece): pl_recode(m, piece, row, item); */
#pragma once

#include <math.h>

#include "common/tensor/codes.h"
#include "common/tensor/storage.h"

/* Stored arrays need not be aligned. */
PL_INLINE uint32_t pl_stored_bits(const uint8_t *at, uint32_t bytes) {
    uint32_t bits = at[0];
    if (bytes >= 2) bits |= (uint32_t)at[1] << 8;
    if (bytes == 4) bits |= (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
    return bits;
}

PL_INLINE float pl_stored_real(const uint8_t *at, pl_dtype dtype) {
    if (dtype == PL_F32) return pl_f32_from_bits(pl_stored_bits(at, 4));
    if (dtype == PL_E4M3 || dtype == PL_E8M0) return pl_load_real(at, dtype);
    uint16_t bits = (uint16_t)pl_stored_bits(at, 2);
    return dtype == PL_F16 ? pl_f16_to_f32(bits) : pl_bf16_to_f32(bits);
}

PL_INLINE const uint8_t *pl_stored_element(const pl_coded_piece *p, uint32_t row, uint32_t col) {
    return (const uint8_t *)p->data + row / p->storage.row_span * p->row_stride +
           col / p->storage.col_span * p->col_stride;
}

PL_INLINE uint32_t pl_stored_field(const pl_storage *s, const uint8_t *element, uint32_t index) {
    if (s->shuffled) index = index / 2 + index % 2 * 4;
    return ((pl_stored_bits(element, s->element_bytes) >> index * s->bits) + s->addend) &
           ((1U << s->bits) - 1);
}

/* GGUF's blocks */

/* Sixteen codes, from a multiple of 16, lie at one shift in adjacent bytes, and so do their top bits. */
PL_INLINE void pl_block_codes(pl_block_kind kind, const uint8_t *block, uint32_t first, uint8_t codes[16]) {
    const uint8_t *low = block + 2, *top = block;
    uint32_t low_shift = first / 16 * 4, low_bits = 4, top_shift = 0, top_mask = 0, fifths = 0;
    switch (kind) {
    case PL_Q8_0:
        for (uint32_t i = 0; i < 16; i++) codes[i] = low[first + i] ^ 0x80;
        return;
    case PL_Q4_0:
    case PL_IQ4_NL: break;
    case PL_MXFP4_BLOCK: low = block + 1; break;
    case PL_IQ4_XS:
        low = block + (8 + first / 32 * 16);
        low_shift = first / 16 % 2 * 4;
        break;
    case PL_Q2_K:
    case PL_Q3_K:
        low = block + (kind == PL_Q2_K ? 16 : 32) + (first / 128 * 32 + first % 32);
        low_shift = first / 32 % 4 * 2;
        low_bits = 2;
        top = block + first % 32;
        top_shift = first / 32;
        top_mask = kind == PL_Q3_K;
        break;
    case PL_Q4_1: low = block + 4; break;
    case PL_Q5_0:
    case PL_Q5_1:
        low = block + (kind == PL_Q5_0 ? 6 : 8);
        fifths = pl_stored_bits(low - 4, 4) >> first;
        break;
    case PL_Q4_K:
    case PL_Q5_K:
        low = block + (kind == PL_Q4_K ? 16 : 48) + (first / 64 * 32 + first % 32);
        low_shift = first / 32 % 2 * 4;
        top = block + 16 + first % 32;
        top_shift = first / 32;
        top_mask = kind == PL_Q5_K;
        break;
    case PL_Q6_K:
        low = block + (first / 128 * 64 + first % 64);
        low_shift = first / 64 % 2 * 4;
        top = block + 128 + (first / 128 * 32 + first % 32);
        top_shift = first / 32 % 4 * 2;
        top_mask = 3;
        break;
    }
    for (uint32_t i = 0; i < 16; i++)
        codes[i] = (uint8_t)((low[i] >> low_shift & ((1U << low_bits) - 1)) | (top[i] >> top_shift & top_mask)
                                                                                  << low_bits);
    for (uint32_t i = 0; fifths && i < 16; i++) codes[i] |= (uint8_t)((fifths >> i & 1) << 4);
}

/* Q4_K and Q5_K pack eight scales, then eight shifts, of six bits each in 12 bytes. */
PL_INLINE uint8_t pl_six_bit_multiplier(const uint8_t *block, uint32_t index, uint32_t of_shift) {
    const uint8_t *packed = block + 4;
    if (index < 4) return packed[index + 4 * of_shift] & 63;
    return (uint8_t)((packed[index + 4] >> 4 * of_shift & 15) | (packed[index - 4 + 4 * of_shift] >> 6) << 4);
}

/* A nested scale, as codes.h keeps it. Q3_K and IQ4_XS store four low bits and two high ones, plus 32. */
PL_INLINE uint8_t pl_block_multiplier(pl_block_kind kind, const uint8_t *block, uint32_t index) {
    uint32_t low = 0, high = 0;
    switch (kind) {
    case PL_Q2_K: return block[index];
    case PL_Q6_K: return block[192 + index];
    case PL_Q3_K:
        low = block[96 + index % 8] >> index / 8 * 4;
        high = block[104 + index % 4] >> index / 4 * 2;
        break;
    case PL_IQ4_XS:
        low = block[4 + index / 2] >> index % 2 * 4;
        high = pl_stored_bits(block + 2, 2) >> 2 * index;
        break;
    default: return pl_six_bit_multiplier(block, index, 0);
    }
    return (uint8_t)(((low & 15) | (high & 3) << 4) - 32);
}

PL_INLINE void pl_recode_block_factors(const pl_matrix *m, pl_block_kind kind, const uint8_t *block,
                                       uint32_t row, uint32_t group) {
    char *scale = pl_scale_place(m, row, group), *extra = pl_extra_place(m, row, group);
    const uint8_t *halves = block + pl_block_scale_offset(kind);
    if (kind == PL_MXFP4_BLOCK) {
        *(uint8_t *)scale = block[0];
        return;
    }
    if (!pl_is_nested(m->coding)) {
        *(uint16_t *)scale = (uint16_t)pl_stored_bits(halves, 2);
        if (m->coding.form == PL_SHIFTED) *(uint16_t *)extra = (uint16_t)pl_stored_bits(halves + 2, 2);
        return;
    }
    uint32_t index = group & ((1U << pl_nest_shift(m->coding)) - 1);
    *(uint8_t *)scale = pl_block_multiplier(kind, block, index);
    if (m->coding.form == PL_NESTED_SHIFTED) *(uint8_t *)extra = pl_six_bit_multiplier(block, index, 1);
    if (index > 0) return;
    uint16_t *base = pl_base_place(m, row, group);
    base[0] = (uint16_t)pl_stored_bits(halves, 2);
    if (pl_has_shifts(m->coding)) base[PL_CODE_LANES] = (uint16_t)pl_stored_bits(halves + 2, 2);
}

/* Quantising */

#define PL_QUANTISED_GROUP 32 /* of integers that we make */
#define PL_FP8_LARGEST 448.0F

/* Adding and taking away 1.5 * 2^23 rounds to a whole number, in vectors on any processor. NaN gives
 * `least`. */
PL_INLINE float pl_nearest_within(float x, float least, float most) {
    x = x > least ? x : least;
    return ((x < most ? x : most) + 0x1.8p23F) - 0x1.8p23F;
}

/* With 16 levels, which of them the largest weight gets matters. This tries several, each with the scale that
 * least squares then gives. A weight's error counts for more if it is large, since those carry outliers. */
PL_INLINE float pl_best_int4_scale(const float x[PL_QUANTISED_GROUP], float extreme) {
    enum { WAYS = 8 };
    float matches[WAYS] = {0}, energies[WAYS] = {0}, inverses[WAYS];
    for (int way = 0; way < WAYS; way++) inverses[way] = -(7.0F + 0.25F * (float)way) / extreme;
    for (int i = 0; i < PL_QUANTISED_GROUP; i++) {
        float weight = fabsf(x[i] / extreme);
        for (int way = 0; way < WAYS; way++) {
            float level = pl_nearest_within(x[i] * inverses[way], -8, 7);
            matches[way] += weight * level * x[i];
            energies[way] += weight * level * level;
        }
    }
    int best = 0;
    for (int way = 1; way < WAYS; way++)
        if (matches[way] / energies[way] * matches[way] > matches[best] / energies[best] * matches[best])
            best = way;
    return matches[best] / energies[best];
}

PL_INLINE float pl_choose_scale(pl_coding c, const pl_coded_piece *p, const uint8_t *values, uint32_t count) {
    float x[PL_QUANTISED_GROUP] = {0}, extreme = 0, total = 0;
    for (uint32_t i = 0; i < count; i++) {
        float value = x[i % PL_QUANTISED_GROUP] =
            pl_stored_real(values + i * p->col_stride, p->storage.dtype);
        extreme = fabsf(value) > fabsf(extreme) ? value : extreme;
        total += value;
    }
    if (total - total != 0) return total; /* NaN and infinity go on to the output, where they are noticed */
    if (c.form == PL_FLOAT8) return fabsf(extreme) / PL_FP8_LARGEST;
    return c.bits == 4 && fabsf(extreme) > 1e-20F ? pl_best_int4_scale(x, extreme) : extreme / -128;
}

PL_INLINE uint8_t pl_encode(pl_coding c, float value, float inverse) {
    if (c.form == PL_FLOAT8) return pl_f32_to_fp8(value * inverse);
    float zero = pl_fixed_zero(c);
    return (uint8_t)(pl_nearest_within(value * inverse, -zero, zero - 1) + zero);
}

/* The two kinds of piece */

PL_INLINE void pl_recode_factors(const pl_matrix *m, const pl_coded_piece *p, uint32_t from_row, uint32_t row,
                                 uint32_t item) {
    const pl_storage *s = &p->storage;
    uint32_t col = p->col + item * m->coding.group, group = p->first_col + item;
    const uint8_t *element = pl_stored_element(p, from_row, col);
    if (s->part == PL_BLOCKS) {
        pl_recode_block_factors(m, s->block, element, row, group);
    } else if (s->part == PL_ZEROS) {
        *(uint8_t *)pl_extra_place(m, row, group) =
            (uint8_t)pl_stored_field(s, element, from_row % s->row_span);
    } else if (s->part == PL_TENSOR_SCALES) {
        float scale = pl_stored_real(element, s->dtype);
        *pl_row_scale_place(m, row) = s->divides ? 1 / scale : scale;
    } else if (s->part == PL_SCALES) {
        pl_store_scale(m, row, group, pl_stored_real(element, s->dtype));
    } else {
        pl_store_scale(m, row, group,
                       pl_choose_scale(m->coding, p, element, PL_MIN(m->coding.group, p->width - col)));
    }
}

/* The codes of stored columns from `col`, at most 16, which in a matrix being quantised are of one group. */
PL_INLINE void pl_read_codes(const pl_matrix *m, const pl_coded_piece *p, uint32_t from_row, uint32_t col,
                             uint32_t count, float inverse, uint8_t *codes) {
    const pl_storage *s = &p->storage;
    const uint8_t *element = pl_stored_element(p, from_row, col);
    if (s->part == PL_VALUES) {
        for (uint32_t i = 0; i < count; i++)
            codes[i] = pl_encode(m->coding, pl_stored_real(element + i * p->col_stride, s->dtype), inverse);
    } else if (s->part == PL_BLOCKS) {
        uint8_t run[16];
        pl_block_codes(s->block, element, col % s->col_span / 16 * 16, run);
        for (uint32_t i = 0; i < count; i++) codes[i] = run[col % 16 + i];
    } else if (count == 16 && col % 16 == 0 && !s->transposed && !s->addend && s->bits == 4) {
        for (size_t i = 0; i < 8; i++) { /* the commonest cases, in loops that a compiler vectorises */
            codes[2 * i] = element[i] & 15;
            codes[2 * i + 1] = element[i] >> 4;
        }
    } else if (count == 16 && col % 16 == 0 && !s->transposed && s->bits == 8) {
        for (uint32_t i = 0; i < 16; i++) codes[i] = (uint8_t)(element[i] + s->addend);
    } else {
        for (uint32_t i = 0, row_field = from_row % s->row_span, col_field = col % s->col_span; i < count;
             i++) {
            codes[i] = (uint8_t)pl_stored_field(s, element, row_field + col_field++);
            if (col_field < s->col_span) continue;
            col_field = 0;
            element += p->col_stride;
        }
    }
}

/* Adds to what is there, since a chunk's columns may come in several pieces. */
PL_INLINE void pl_merge_codes(const pl_matrix *m, uint32_t row, uint32_t chunk,
                              const uint8_t codes[PL_CODE_CHUNK]) {
    uint32_t *words = pl_chunk_place(m, row, chunk), lane = row % PL_CODE_LANES, bits = m->coding.bits,
             tops = 0;
    for (uint32_t quad = 0; quad < 4; quad++) {
        uint32_t four = pl_stored_bits(codes + (size_t)4 * quad, 4);
        if (bits == 8) *pl_byte_codes_place(m, row, chunk * PL_CODE_CHUNK + 4 * quad) |= four;
        if (bits < 4) words[lane] |= (four & 0x03030303U) << 2 * quad;
        if (bits / 4 == 1) words[quad / 2 * PL_CODE_LANES + lane] |= (four & 0x0F0F0F0FU) << quad % 2 * 4;
        if (bits == 6) tops |= (four >> 4 & 0x03030303U) << 2 * quad;
        if (bits % 2) tops |= (four >> (bits - 1) & 0x01010101U) << quad;
    }
    if (bits == 6) words[2 * PL_CODE_LANES + lane] |= tops;
    if (bits % 2) pl_top_bits_place(words, bits)[lane] |= (uint16_t)(tops | tops >> 12);
}

PL_INLINE void pl_recode_codes(const pl_matrix *m, const pl_coded_piece *p, uint32_t from_row, uint32_t row,
                               uint32_t item) {
    uint32_t chunk = m->order ? item : p->first_col / PL_CODE_CHUNK + item;
    uint8_t codes[PL_CODE_CHUNK] = {0};
    for (uint32_t i = 0, count = 1; i < PL_CODE_CHUNK; i += count, count = 1) {
        uint32_t at = chunk * PL_CODE_CHUNK + i,
                 offset = (m->order ? m->order[at] : at) - p->first_col; /* may wrap */
        if (offset >= p->cols) continue;
        uint32_t col = p->col + offset;
        if (!m->order) count = PL_MIN(PL_CODE_CHUNK - PL_MAX(i, col % 16), p->cols - offset);
        float scale =
            p->storage.part == PL_VALUES ? pl_load_factors(m, row, pl_group_of_column(m, at)).scale : 0;
        pl_read_codes(m, p, from_row, col, count, scale != 0 ? 1 / scale : 0, codes + i);
    }
    pl_merge_codes(m, row, chunk, codes);
}

/* The number of items in each row. Reordered inputs may land in any chunk. */
PL_INLINE uint32_t pl_recode_items(const pl_matrix *m, const pl_coded_piece *p) {
    if (p->factors) return p->storage.part == PL_TENSOR_SCALES ? 1 : p->cols;
    return m->order ? m->cols / PL_CODE_CHUNK
                    : (p->first_col + p->cols - 1) / PL_CODE_CHUNK + 1 - p->first_col / PL_CODE_CHUNK;
}

PL_INLINE void pl_recode(const pl_matrix *m, const pl_coded_piece *p, uint32_t row, uint32_t item) {
    uint32_t to_row = p->first_row + row * p->row_step;
    if (p->factors) {
        pl_recode_factors(m, p, p->row + row, to_row, item);
    } else {
        pl_recode_codes(m, p, p->row + row, to_row, item);
    }
}
