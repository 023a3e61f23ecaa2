/* weights.cuh: eight adjacent weights of a row, dense or quantised, as the model's type. Quantised ones are
 * decoded in registers, and rounded to that type as a tensor core needs. */
#pragma once

#include "common/tensor/codes.h"
#include "kernels/cuda/device/numbers.cuh"

/* As pl_level, with one branch for all eight. */
static __device__ __forceinline__ pl_octet pl_levels_of(pl_coding c, pl_code_octet codes) {
    pl_octet o;
    auto each = [&](auto level) {
#pragma unroll
        for (uint32_t i = 0; i < 8; i++) o.v[i] = level(i);
    };
    if (c.table) {
        each([=](uint32_t i) { return (float)pl_table_level(c.table, pl_code_in(codes, i)); });
    } else if (c.form == PL_FLOAT8) {
        each([=](uint32_t i) { return pl_fp8_to_f32(pl_code_in(codes, i)); });
    } else {
        each([=](uint32_t i) { return pl_byte_less(i < 4 ? codes.first : codes.second, i % 4, 0); });
    }
    return o;
}

/* `col` serves only to find the group. */
template <typename T>
__device__ __forceinline__ uint4 pl_decode_octet(const pl_matrix &m, uint32_t row, uint32_t col,
                                                 pl_code_octet codes) {
    uint32_t group = pl_group_of_column(&m, col);
    pl_factors factors = pl_load_factors(&m, row, group);
    pl_octet o = pl_levels_of(m.coding, codes);
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) o.v[i] = (o.v[i] - factors.zero) * factors.scale + factors.shift;
    if (m.group_ids && m.group_ids[col + 7] != group) { /* a group ends among them, as seldom happens */
#pragma unroll 1
        for (uint32_t i = 1; i < 8; i++) {
            float weight =
                pl_decode(m.coding, pl_load_factors(&m, row, m.group_ids[col + i]), pl_code_in(codes, i));
#pragma unroll
            for (uint32_t j = 1; j < 8; j++)
                o.v[j] = i == j ? weight : o.v[j]; /* an index would leave the registers */
        }
    }
    return pl_pack_octet<T>(o);
}

template <typename T>
__device__ __forceinline__ pl_octet pl_load_weights(const pl_matrix &m, uint32_t row, uint32_t col) {
    if (!m.coding.bits) return pl_load_octet(static_cast<const T *>(m.data) + (size_t)row * m.cols + col);
    return pl_unpack_octet<T>(pl_decode_octet<T>(m, row, col, pl_load_codes(&m, row, col)));
}
