/* codes.h: a quantised matrix in memory. A weight is a code of 4 to 8
 * bits, and each group of a row's columns has its factors, so that weight = (code - zero) * scale + shift.
 * Every format that is read maps onto this with its stored values unchanged.
 *
 * The matrix is panels of 16 rows ("lanes"), one after another. A panel holds its factors, with the lanes of
 * a group side by side, and then its codes in chunks of 16 columns. A chunk is arrays of one 32-bit word for
 * each lane, in which a byte's place gives the column modulo 4, as integer dot products want.
 * - 8 bits: 4 arrays, of four columns each.
 * - 4 bits: 2 arrays, of eight columns each: the low nibbles, then the high.
 * - 6 bits: those, and a third with every column's two top bits.
 * - 5 bits: those, and an array of 16-bit words with every column's top bit.
 *
 * The exception is PL_FLOAT8 on a GPU, which is `row_major`, as cuBLASLt and CUTLASS read it: the codes as
 * [rows, cols], and then fp32 scales as [groups, rows]. */
#pragma once

#include "common/base/device.h"
#include "common/tensor/weights.h"

PL_BEGIN_C

#define PL_CODE_LANES 16
#define PL_CODE_CHUNK 16

PL_INLINE bool pl_is_nested(pl_coding c) {
    return c.form == PL_NESTED || c.form == PL_NESTED_SHIFTED;
}

/* In the nested forms, 256 columns share a pair of float16 bases. */
PL_INLINE uint32_t pl_nest_shift(pl_coding c) {
    return c.form == PL_NESTED ? 4 : 3;
}

PL_INLINE uint32_t pl_scale_bytes(pl_coding c) {
    return pl_is_nested(c) ? 1 : c.scale_dtype == PL_F32 ? 4 : 2;
}

/* The bytes of a zero, a shift, or a shift's multiplier. */
PL_INLINE uint32_t pl_extra_bytes(pl_coding c) {
    return c.form == PL_SHIFTED ? 2 : c.form == PL_ZEROED || c.form == PL_NESTED_SHIFTED ? 1 : 0;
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
    uint32_t nests = pl_is_nested(m->coding) ? ((m->groups - 1) >> pl_nest_shift(m->coding)) + 1 : 0;
    m->extras_offset = m->groups * PL_CODE_LANES * pl_scale_bytes(m->coding);
    m->bases_offset = m->extras_offset + m->groups * PL_CODE_LANES * pl_extra_bytes(m->coding);
    m->codes_offset = (m->bases_offset + nests * PL_CODE_LANES * 4 + 63) / 64 * 64;
    m->panel_bytes =
        (m->codes_offset + m->cols / PL_CODE_CHUNK * pl_code_chunk_bytes(m->coding) + 63) / 64 * 64;
}

/* What one panel's rows take, in either layout. */
PL_INLINE size_t pl_bytes_per_panel(const pl_matrix *m) {
    return m->row_major ? PL_CODE_LANES * (m->cols + m->groups * sizeof(float)) : m->panel_bytes;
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

PL_INLINE float *pl_row_major_scales(const pl_matrix *m) {
    return (float *)((char *)m->data + m->scales_offset);
}

PL_INLINE char *pl_scale_place(const pl_matrix *m, uint32_t row, uint32_t group) {
    return m->row_major ? (char *)(pl_row_major_scales(m) + ((size_t)group * m->scale_stride + row))
                        : pl_panel_scale_place(m, row, group);
}

PL_INLINE char *pl_extra_place(const pl_matrix *m, uint32_t row, uint32_t group) {
    return pl_code_panel(m, row) + m->extras_offset +
           (size_t)(group * PL_CODE_LANES + row % PL_CODE_LANES) * pl_extra_bytes(m->coding);
}

/* The scale's base; the shift's is PL_CODE_LANES further on. */
PL_INLINE uint16_t *pl_base_place(const pl_matrix *m, uint32_t row, uint32_t group) {
    return (uint16_t *)(pl_code_panel(m, row) + m->bases_offset) +
           ((group >> pl_nest_shift(m->coding)) * 2 * PL_CODE_LANES + row % PL_CODE_LANES);
}

PL_INLINE uint32_t *pl_chunk_place(const pl_matrix *m, uint32_t row, uint32_t chunk) { /* of lane 0 */
    return (uint32_t *)(pl_code_panel(m, row) + m->codes_offset +
                        (size_t)chunk * pl_code_chunk_bytes(m->coding));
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

PL_INLINE uint32_t pl_top_shift(uint32_t bits, uint32_t col) {
    return bits == 5 ? col : col % 4 * 8 + col / 4 * 2;
}

/* Reading */

typedef struct {
    float zero, scale, shift;
} pl_factors;

PL_INLINE float pl_load_real(const void *at, pl_dtype dtype) {
    if (dtype == PL_F32) return *(const float *)at;
    return dtype == PL_F16 ? pl_f16_to_f32(*(const uint16_t *)at) : pl_bf16_to_f32(*(const uint16_t *)at);
}

/* The zero of the forms that store none. */
PL_INLINE float pl_fixed_zero(pl_coding c) {
    return c.form == PL_CENTRED || c.form == PL_NESTED ? (float)(1U << (c.bits - 1)) : 0.0F;
}

PL_INLINE pl_factors pl_load_factors(const pl_matrix *m, uint32_t row, uint32_t group) {
    const char *scale = pl_scale_place(m, row, group), *extra = pl_extra_place(m, row, group);
    pl_factors f = {pl_fixed_zero(m->coding), 0, 0};
    if (pl_is_nested(m->coding)) {
        const uint16_t *base = pl_base_place(m, row, group);
        f.scale = pl_f16_to_f32(base[0]) * (float)*(const int8_t *)scale;
        if (m->coding.form == PL_NESTED_SHIFTED)
            f.shift = -pl_f16_to_f32(base[PL_CODE_LANES]) * (float)*(const uint8_t *)extra;
        return f;
    }
    f.scale = pl_load_real(scale, (pl_dtype)m->coding.scale_dtype);
    if (m->coding.form == PL_ZEROED) f.zero = (float)*(const uint8_t *)extra;
    if (m->coding.form == PL_SHIFTED) f.shift = pl_load_real(extra, PL_F16);
    return f;
}

/* Eight columns of a row, from a multiple of 8, as the bytes of two words. */
typedef struct {
    uint32_t first, second;
} pl_code_octet;

/* `octet` is 0 or 1, within the chunk. `more` is the next word of 8-bit codes, or the chunk's top bits. */
PL_INLINE pl_code_octet pl_unpack_codes(uint32_t bits, uint32_t octet, uint32_t word, uint32_t more) {
    pl_code_octet codes = {word & 0x0F0F0F0FU, word >> 4 & 0x0F0F0F0FU};
    if (bits == 8) {
        codes.first = word;
        codes.second = more;
    } else if (bits == 6) {
        uint32_t tops = more >> 4 * octet;
        codes.first |= (tops & 0x03030303U) << 4;
        codes.second |= (tops & 0x0C0C0C0CU) << 2;
    } else if (bits == 5) {
        uint32_t tops = more >> 8 * octet;
        codes.first |= (tops & 0x0FU) * 0x02040810U & 0x10101010U; /* spreads four bits over the bytes */
        codes.second |= (tops & 0xF0U) * 0x00204081U & 0x10101010U;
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
                    : bits == 5 ? ((const uint16_t *)chunk)[4 * PL_CODE_LANES + lane]
                                : 0;
    return pl_unpack_codes(bits, octet, chunk[(bits == 8 ? 2 * octet : octet) * PL_CODE_LANES + lane], more);
}

PL_INLINE uint32_t pl_code_in(pl_code_octet codes, uint32_t index) {
    return (index < 4 ? codes.first : codes.second) >> index % 4 * 8 & 0xFF;
}

PL_INLINE float pl_decode(pl_coding c, pl_factors f, uint32_t code) {
    return (c.form == PL_FLOAT8 ? pl_fp8_to_f32(code) : (float)code - f.zero) * f.scale + f.shift;
}

PL_END_C
