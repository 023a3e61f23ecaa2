/* codes.h: a quantised matrix in memory. A weight is a code of 2 to 8 bits, and each group of a row's columns
 * has its factors, so that weight = (level - zero) * scale + shift. The level is the code itself, its entry
 * in a table, or its value as an E4M3 number. Every format that is read maps onto this with its stored values
 * unchanged.
 *
 * The matrix is panels of 16 rows ("lanes"), one after another. A panel holds its factors, with the lanes of
 * a group side by side, and then its codes in chunks of 16 columns. A chunk is arrays of one 32-bit word for
 * each lane, in which a byte's place gives the column modulo 4, as integer dot products want.
 * - 8 bits: 4 arrays, of four columns each.
 * - 4 bits: 2 arrays, of eight columns each: the low nibbles, then the high.
 * - 2 bits: 1 array.
 * - 6 bits: those of 4 bits, and one of 2 bits with every column's top two.
 * - 3 and 5 bits: those of a bit less, and an array of 16-bit words with every column's top bit.
 *
 * The exception is PL_FLOAT8 on a GPU, which is `row_major`, as cuBLASLt and CUTLASS read it: the codes as
 * [rows, cols], and then the scales as [groups, rows]. */
#pragma once

#include "common/base/device.h"
#include "common/tensor/weights.h"

PL_BEGIN_C

#define PL_CODE_LANES 16
#define PL_CODE_CHUNK 16

PL_INLINE bool pl_is_nested(pl_coding c) {
    return c.form == PL_NESTED || c.form == PL_NESTED_SHIFTED || c.form == PL_NESTED_NIBBLES;
}

PL_INLINE bool pl_has_shifts(pl_coding c) {
    return c.form == PL_SHIFTED || c.form == PL_NESTED_SHIFTED || c.form == PL_NESTED_NIBBLES;
}

/* In the nested forms, 256 columns share a float16 base for their scales, and one for any shifts. */
PL_INLINE uint32_t pl_nest_shift(pl_coding c) {
    return c.group == 16 ? 4 : 3;
}

PL_INLINE uint32_t pl_nest_bases(pl_coding c) {
    return c.form == PL_NESTED ? 1 : 2;
}

PL_INLINE uint32_t pl_scale_bytes(pl_coding c) {
    if (pl_is_nested(c) || c.scale_dtype == PL_E4M3 || c.scale_dtype == PL_E8M0) return 1;
    return c.scale_dtype == PL_F32 ? 4 : 2;
}

/* The bytes of a zero, a shift, or a shift's multiplier. */
PL_INLINE uint32_t pl_extra_bytes(pl_coding c) {
    return c.form == PL_SHIFTED ? 2 : c.form == PL_ZEROED || c.form == PL_NESTED_SHIFTED ? 1 : 0;
}

/* The bytes of a row's bases, or of its own scale. */
PL_INLINE uint32_t pl_bases_bytes(pl_coding c, uint32_t groups) {
    if (pl_is_nested(c)) return (((groups - 1) >> pl_nest_shift(c)) + 1) * pl_nest_bases(c) * 2;
    return c.form == PL_ROW_SCALED ? 4 : 0;
}

PL_INLINE uint32_t pl_code_chunk_bytes(pl_coding c) {
    return c.bits * (PL_CODE_LANES * PL_CODE_CHUNK / 8U);
}

/* Completes a matrix that has its rows, cols, coding and groups. */
PL_INLINE void pl_arrange_codes(pl_matrix *m, pl_device_kind device) {
    m->row_major = device == PL_CUDA && m->coding.form == PL_FLOAT8;
    if (m->row_major) {
        m->scales_offset = (size_t)m->rows * m->cols; /* a multiple of 256, since both are of 16 */
        m->scale_stride = m->rows;
        return;
    }
    m->extras_offset = m->groups * PL_CODE_LANES * pl_scale_bytes(m->coding);
    m->bases_offset = m->extras_offset + m->groups * PL_CODE_LANES * pl_extra_bytes(m->coding);
    m->codes_offset = (m->bases_offset + PL_CODE_LANES * pl_bases_bytes(m->coding, m->groups) + 63) / 64 * 64;
    m->panel_bytes =
        (m->codes_offset + m->cols / PL_CODE_CHUNK * pl_code_chunk_bytes(m->coding) + 63) / 64 * 64;
}

/* What one panel's rows take, in either layout. */
PL_INLINE size_t pl_bytes_per_panel(const pl_matrix *m) {
    return m->row_major ? PL_CODE_LANES * (m->cols + (size_t)m->groups * pl_scale_bytes(m->coding))
                        : m->panel_bytes;
}

PL_INLINE uint32_t pl_group_of_column(const pl_matrix *m, uint32_t col) {
    return m->group_ids ? m->group_ids[col] : (col + m->phase) >> m->group_shift;
}

/* Addresses. Each is that of the row's own item, which the items of the panel's later rows follow. */

PL_INLINE char *pl_code_panel(const pl_matrix *m, uint32_t row) {
    return (char *)m->data + (size_t)(row / PL_CODE_LANES) * m->panel_bytes;
}

PL_INLINE char *pl_panel_scale_place(const pl_matrix *m, uint32_t row, uint32_t group) {
    return pl_code_panel(m, row) +
           (size_t)(group * PL_CODE_LANES + row % PL_CODE_LANES) * pl_scale_bytes(m->coding);
}

PL_INLINE char *pl_row_major_scale_place(const pl_matrix *m, uint32_t row, uint32_t group) {
    return (char *)m->data + m->scales_offset +
           ((size_t)group * m->scale_stride + row) * pl_scale_bytes(m->coding);
}

/* Of a matrix whose scales are fp32, as the fp8 tensor cores need. */
PL_INLINE float *pl_row_major_scales(const pl_matrix *m) {
    return (float *)((char *)m->data + m->scales_offset);
}

PL_INLINE char *pl_scale_place(const pl_matrix *m, uint32_t row, uint32_t group) {
    return m->row_major ? pl_row_major_scale_place(m, row, group) : pl_panel_scale_place(m, row, group);
}

PL_INLINE char *pl_extra_place(const pl_matrix *m, uint32_t row, uint32_t group) {
    return pl_code_panel(m, row) + m->extras_offset +
           (size_t)(group * PL_CODE_LANES + row % PL_CODE_LANES) * pl_extra_bytes(m->coding);
}

/* The scale's base; any shift's is PL_CODE_LANES further on. */
PL_INLINE uint16_t *pl_base_place(const pl_matrix *m, uint32_t row, uint32_t group) {
    return (uint16_t *)(pl_code_panel(m, row) + m->bases_offset) +
           ((group >> pl_nest_shift(m->coding)) * pl_nest_bases(m->coding) * PL_CODE_LANES +
            row % PL_CODE_LANES);
}

PL_INLINE float *pl_row_scale_place(const pl_matrix *m, uint32_t row) { /* of PL_ROW_SCALED */
    return (float *)(pl_code_panel(m, row) + m->bases_offset) + row % PL_CODE_LANES;
}

PL_INLINE uint32_t *pl_chunk_place(const pl_matrix *m, uint32_t row, uint32_t chunk) { /* of lane 0 */
    return (uint32_t *)(pl_code_panel(m, row) + m->codes_offset +
                        (size_t)chunk * pl_code_chunk_bytes(m->coding));
}

/* The top bits of a chunk of 3 or 5 bits, of lane 0. */
PL_INLINE uint16_t *pl_top_bits_place(const uint32_t *chunk, uint32_t bits) {
    return (uint16_t *)(chunk + (size_t)(bits / 2) * PL_CODE_LANES);
}

/* Four adjacent 8-bit codes of a row, from a multiple of 4. */
PL_INLINE uint32_t *pl_byte_codes_place(const pl_matrix *m, uint32_t row, uint32_t col) {
    if (m->row_major) return (uint32_t *)m->data + ((size_t)row * m->cols + col) / 4;
    return pl_chunk_place(m, row, col / PL_CODE_CHUNK) + (col / 4 % 4 * PL_CODE_LANES + row % PL_CODE_LANES);
}

/* Where a column's bits are in its word. */

PL_INLINE uint32_t pl_nibble_shift(uint32_t col) {
    return col % 4 * 8 + col % 8 / 4 * 4;
}

/* In an array of single bits if `bits` is odd, and otherwise in one of pairs. Single bits lie so that in
 * `word | word << 12` a byte's place gives the column modulo 4 too. */
PL_INLINE uint32_t pl_top_shift(uint32_t bits, uint32_t col) {
    return bits % 2 ? col % 2 * 8 + col % 4 / 2 * 4 + col / 4 : col % 4 * 8 + col / 4 * 2;
}

/* Tables. Their levels are whole numbers, for integer dot products: E2M1's are doubled, and a unit of a half
 * goes into the scale. */

/* The levels of codes 0 to 7, or of 8 to 15, as signed bytes from the lowest up. */
PL_INLINE uint64_t pl_table_levels(uint32_t table, bool upper) {
    /* 0, 1, 2, 3, 4, 6, 8, 12, and their negatives */
    if (table == PL_E2M1_TABLE) return upper ? 0xF4F8FAFCFDFEFF00U : 0x0C08060403020100U;
    /* -127, -104, -83, -65, -49, -35, -22, -10, and 1, 13, 25, 38, 53, 69, 89, 113 */
    return upper ? 0x7159453526190D01U : 0xF6EADDCFBFAD9881U;
}

PL_INLINE int32_t pl_table_level(uint32_t table, uint32_t code) {
    return (int8_t)(pl_table_levels(table, code >= 8) >> code % 8 * 8);
}

PL_INLINE float pl_table_unit(uint32_t table) {
    return table == PL_E2M1_TABLE ? 0.5F : 1.0F;
}

/* Reading */

typedef struct {
    float zero, scale, shift;
} pl_factors;

PL_INLINE float pl_load_real(const void *at, pl_dtype dtype) {
    if (dtype == PL_F32) return *(const float *)at;
    if (dtype == PL_E4M3) return pl_fp8_to_f32(*(const uint8_t *)at);
    if (dtype == PL_E8M0) return pl_e8m0_to_f32(*(const uint8_t *)at);
    return dtype == PL_F16 ? pl_f16_to_f32(*(const uint16_t *)at) : pl_bf16_to_f32(*(const uint16_t *)at);
}

/* The zero of the forms that store none. */
PL_INLINE float pl_fixed_zero(pl_coding c) {
    return !c.table && (c.form == PL_CENTRED || c.form == PL_NESTED) ? (float)(1U << (c.bits - 1)) : 0.0F;
}

PL_INLINE pl_factors pl_load_factors(const pl_matrix *m, uint32_t row, uint32_t group) {
    const pl_coding c = m->coding;
    const char *scale = pl_scale_place(m, row, group), *extra = pl_extra_place(m, row, group);
    pl_factors f = {pl_fixed_zero(c), 0, 0};
    if (pl_is_nested(c)) {
        const uint16_t *base = pl_base_place(m, row, group);
        const bool nibbles = c.form == PL_NESTED_NIBBLES;
        f.scale = pl_f16_to_f32(base[0]) * (float)(nibbles ? *scale & 15 : *(const int8_t *)scale);
        if (c.form != PL_NESTED)
            f.shift = -pl_f16_to_f32(base[PL_CODE_LANES]) *
                      (float)(nibbles ? *(const uint8_t *)scale >> 4 : *(const uint8_t *)extra);
        return f;
    }
    f.scale = pl_load_real(scale, (pl_dtype)c.scale_dtype) * pl_table_unit(c.table);
    if (c.form == PL_ROW_SCALED) f.scale *= *pl_row_scale_place(m, row);
    if (c.form == PL_ZEROED) f.zero = (float)*(const uint8_t *)extra;
    if (c.form == PL_SHIFTED) f.shift = pl_load_real(extra, PL_F16);
    return f;
}

/* Eight columns of a row, from a multiple of 8, as the bytes of two words. */
typedef struct {
    uint32_t first, second;
} pl_code_octet;

/* `octet` is 0 or 1, within the chunk. `more` is the next word of 8-bit codes, or the chunk's top bits, with
 * nothing above them. */
PL_INLINE pl_code_octet pl_unpack_codes(uint32_t bits, uint32_t octet, uint32_t word, uint32_t more) {
    pl_code_octet codes = {word & 0x0F0F0F0FU, word >> 4 & 0x0F0F0F0FU};
    if (bits == 8) {
        codes.first = word;
        codes.second = more;
    } else if (bits == 6) {
        uint32_t tops = more >> 4 * octet;
        codes.first |= (tops & 0x03030303U) << 4;
        codes.second |= (tops & 0x0C0C0C0CU) << 2;
    } else if (bits < 4) {
        codes.first = word >> 4 * octet & 0x03030303U;
        codes.second = word >> (4 * octet + 2) & 0x03030303U;
    }
    if (bits % 2) {
        uint32_t tops = (more | more << 12) >> 2 * octet;
        codes.first |= (tops & 0x01010101U) << (bits - 1);
        codes.second |= (tops & 0x02020202U) << (bits - 2);
    }
    return codes;
}

PL_INLINE pl_code_octet pl_load_codes(const pl_matrix *m, uint32_t row, uint32_t col) {
    if (m->row_major) {
        const uint32_t *words = pl_byte_codes_place(m, row, col);
        return pl_unpack_codes(8, 0, words[0], words[1]);
    }
    const uint32_t *chunk = pl_chunk_place(m, row, col / PL_CODE_CHUNK);
    uint32_t lane = row % PL_CODE_LANES, octet = col / 8 % 2, bits = m->coding.bits;
    uint32_t more = bits == 8   ? chunk[(2 * octet + 1) * PL_CODE_LANES + lane]
                    : bits == 6 ? chunk[2 * PL_CODE_LANES + lane]
                    : bits % 2  ? pl_top_bits_place(chunk, bits)[lane]
                                : 0;
    return pl_unpack_codes(bits, octet, chunk[bits / 4 * octet * PL_CODE_LANES + lane], more);
}

PL_INLINE uint32_t pl_code_in(pl_code_octet codes, uint32_t index) {
    return (index < 4 ? codes.first : codes.second) >> index % 4 * 8 & 0xFF;
}

PL_INLINE float pl_level(pl_coding c, uint32_t code) {
    if (c.table) return (float)pl_table_level(c.table, code);
    return c.form == PL_FLOAT8 ? pl_fp8_to_f32(code) : (float)code;
}

PL_INLINE float pl_decode(pl_coding c, pl_factors f, uint32_t code) {
    return (pl_level(c, code) - f.zero) * f.scale + f.shift;
}

/* Writing */

/* Not for the nested forms. A scale that was read in the coding's type keeps its bits. */
PL_INLINE void pl_store_scale(const pl_matrix *m, uint32_t row, uint32_t group, float scale) {
    char *at = pl_scale_place(m, row, group);
    switch (m->coding.scale_dtype) {
    case PL_F32: *(float *)at = scale; break;
    case PL_F16: *(uint16_t *)at = pl_f32_to_f16(scale); break;
    case PL_BF16: *(uint16_t *)at = pl_f32_to_bf16(scale); break;
    case PL_E4M3: *(uint8_t *)at = pl_f32_to_fp8(scale); break;
    default: *(uint8_t *)at = (uint8_t)(pl_f32_bits(scale) >> 23);
    }
}

PL_END_C
