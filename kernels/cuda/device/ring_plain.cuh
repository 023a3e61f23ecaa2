/* ring_plain.cuh: the formats whose weights go from shared memory to the tensor cores as they are. A stage
 * is 128 bytes of each row, and ldmatrix gives both operands in the registers that mma takes. */
#pragma once

#include "kernels/cuda/device/ring_stage.cuh"
#include "kernels/cuda/device/weights.cuh"

template <uint32_t ELEMENT_BYTES>
struct pl_plain_stage {
    static constexpr uint32_t PIECES = 8, STEPS = 4; /* of a row, and of mma along it */
    static constexpr uint32_t INPUT_BYTES = ELEMENT_BYTES, COLUMNS = PIECES * PL_PIECE_BYTES / ELEMENT_BYTES;
    static constexpr uint32_t WEIGHT_BYTES = PL_RING_OUTPUTS * PIECES * PL_PIECE_BYTES;
    static constexpr uint32_t RUN = 1, LEAST_GROUP = 1;

    static __device__ __forceinline__ uint32_t place_of_input(uint32_t row, uint32_t piece) {
        return (row * PIECES + (piece ^ row % 8)) * PL_PIECE_BYTES;
    }

    template <int ROW_TILES>
    __device__ __forceinline__ void finish(pl_ring_sums<ROW_TILES> &) const {}

  protected:
    static constexpr uint32_t EIGHT_ROWS = 8 * PIECES * PL_PIECE_BYTES;
    uint32_t weight_places[STEPS], input_places[STEPS / 2]; /* of the rows that this lane gives to ldmatrix */

    __device__ __forceinline__ explicit pl_plain_stage(const pl_ring_warp &warp) {
        uint32_t row = pl_lane() % 8, matrix = pl_lane() / 8;
#pragma unroll
        for (uint32_t step = 0; step < STEPS; step++) {
            weight_places[step] = pl_held(place_of_weight(row, matrix % 2, 2 * step + matrix / 2));
            if (step % 2 == 0)
                input_places[step / 2] = pl_held(place_of_input(min(row, warp.last_row), 2 * step + matrix));
        }
    }

    /* Output 4g + i is row g of the 8 x 8 matrices numbered i. */
    static __device__ __forceinline__ uint32_t place_of_weight(uint32_t g, uint32_t i, uint32_t piece) {
        return i * EIGHT_ROWS + place_of_input(g, piece);
    }

    __device__ __forceinline__ void load_weights(const pl_ring_stage &s, uint32_t (&w)[2][STEPS][4]) const {
#pragma unroll
        for (uint32_t step = 0; step < STEPS; step++)
#pragma unroll
            for (uint32_t o = 0; o < 2; o++)
                pl_load_matrices(w[o][step], s.weights + weight_places[step] + 2 * o * EIGHT_ROWS);
    }

    /* Calls body(step, b0, b1) with the second operand of each step, for a tile of eight rows. */
    template <typename Body>
    __device__ __forceinline__ void for_inputs(const pl_ring_stage &s, int r, Body body) const {
#pragma unroll
        for (uint32_t step = 0; step < STEPS; step += 2) {
            uint32_t x[4];
            pl_load_matrices(x, s.inputs + input_places[step / 2] + r * EIGHT_ROWS);
            body(step, x[0], x[1]);
            body(step + 1, x[2], x[3]);
        }
    }
};

/* Copies a warp's stage of a row-major matrix. Eight lanes take a row's 128 bytes. */
template <uint32_t ELEMENT_BYTES>
struct pl_plain_rows : pl_plain_stage<ELEMENT_BYTES> {
    static constexpr bool IS_ASYNC = true;
    const char *rows[2]; /* this lane's first in each panel */
    uint32_t places[2], own_column, row_bytes;

    __device__ __forceinline__ pl_plain_rows(const pl_cuda_product &p, const pl_ring_warp &warp)
        : pl_plain_stage<ELEMENT_BYTES>(warp),
          own_column(pl_held(pl_lane() % 8 * PL_PIECE_BYTES / ELEMENT_BYTES)),
          row_bytes(p.depth * ELEMENT_BYTES) {
#pragma unroll
        for (uint32_t panel = 0; panel < 2; panel++) {
            uint32_t g = 4 * panel + pl_lane() / 8;
            rows[panel] = pl_held(static_cast<const char *>(p.weights.data) +
                                  (size_t)pl_ring_output(p, warp, 4 * g) * row_bytes);
            places[panel] = pl_held(this->place_of_weight(g, 0, pl_lane() % 8));
        }
    }

    __device__ __forceinline__ void copy(char *to, pl_ring_columns columns) const {
        uint32_t column = columns.first + own_column;
#pragma unroll
        for (uint32_t panel = 0; panel < 2; panel++) {
            const char *from = pl_held(rows[panel] + (size_t)column * ELEMENT_BYTES);
#pragma unroll
            for (uint32_t i = 0; i < 4; i++)
                pl_copy_weights_async<PL_PIECE_BYTES>(to + places[panel] + i * this->EIGHT_ROWS,
                                                      from + (size_t)i * row_bytes, columns.has(column));
        }
    }
};

template <typename T, typename Source>
struct pl_16_bit_format : Source {
    using Source::Source;

    template <int ROW_TILES>
    __device__ __forceinline__ void multiply(const pl_ring_stage &s, pl_ring_sums<ROW_TILES> &sums) const {
        uint32_t w[2][Source::STEPS][4];
        Source::load_weights(s, w);
        pl_for_row_tiles<ROW_TILES>(s.rows, [&](int r) {
            Source::for_inputs(s, r, [&](uint32_t step, uint32_t b0, uint32_t b1) {
#pragma unroll
                for (int o = 0; o < 2; o++) pl_mma<T>(sums[o][r], w[o][step], b0, b1);
            });
        });
    }
};

template <typename T>
using pl_dense_format = pl_16_bit_format<T, pl_plain_rows<sizeof(T)>>;

/* Fills a stage from any coding at all, an output to a lane. It is several times slower than the formats of
 * ring_coded.cuh, and is for groups that are ragged, as those of an act-order matrix that ranks divide. */
template <typename T>
struct pl_decoded_rows : pl_plain_stage<sizeof(T)> {
    static constexpr bool IS_ASYNC = false;
    const pl_matrix &m;
    uint32_t output, tables;

    __device__ __forceinline__ pl_decoded_rows(const pl_cuda_product &p, const pl_ring_warp &warp)
        : pl_plain_stage<sizeof(T)>(warp), m(p.weights), output(pl_ring_output(p, warp, pl_lane())),
          tables(p.weights.order ? warp.expert * p.depth : 0) {}

    __device__ __forceinline__ void copy(char *to, pl_ring_columns columns) const {
#pragma unroll 2
        for (uint32_t piece = 0; piece < this->PIECES; piece++) {
            uint32_t col = columns.first + 8 * piece;
            *reinterpret_cast<uint4 *>(to + this->place_of_weight(pl_lane() / 4, pl_lane() % 4, piece)) =
                columns.has(col) ? pl_decode_octet<T>(m, output, tables + col, pl_load_codes(&m, output, col))
                                 : uint4{};
        }
    }
};

template <typename T>
using pl_ragged_format = pl_16_bit_format<T, pl_decoded_rows<T>>;

/* fp8 weights by fp8 inputs. A stage lies within one group of each, so both scales apply to its sums. */
struct pl_fp8_format : pl_plain_rows<1> {
    static constexpr uint32_t SCALES = pl_plain_rows::WEIGHT_BYTES; /* their place */
    static constexpr uint32_t WEIGHT_BYTES = SCALES + PL_OWN_BYTES;
    const pl_matrix &m;
    const float *scales;

    __device__ __forceinline__ pl_fp8_format(const pl_cuda_product &p, const pl_ring_warp &warp)
        : pl_plain_rows(p, warp), m(p.weights),
          scales(pl_held(pl_row_major_scales(&m) + pl_ring_output(p, warp, pl_lane() / 4 * 4))) {}

    __device__ __forceinline__ void copy(char *to, pl_ring_columns columns) const {
        pl_plain_rows::copy(to, columns);
        pl_copy_own<float4>(
            to + SCALES, scales + (size_t)((uint32_t)columns.first >> m.group_shift) * m.scale_stride, true);
    }

    template <int ROW_TILES>
    __device__ __forceinline__ void multiply(const pl_ring_stage &s, pl_ring_sums<ROW_TILES> &sums) const {
        uint32_t w[2][STEPS][4];
        load_weights(s, w);
        float4 four = pl_read_own<float4>(s.weights + SCALES);
        const float of_outputs[4] = {four.x, four.y, four.z, four.w};
        pl_for_row_tiles<ROW_TILES>(s.rows, [&](int r) {
            float parts[2][4] = {};
            for_inputs(s, r, [&](uint32_t step, uint32_t b0, uint32_t b1) {
#pragma unroll
                for (int o = 0; o < 2; o++) pl_mma_fp8(parts[o], w[o][step], b0, b1);
            });
            float2 of_rows = reinterpret_cast<const float2 *>(s.input_scales)[4 * r + pl_lane() % 4];
#pragma unroll
            for (int i = 0; i < 8; i++)
                sums[i / 4][r][i % 4] +=
                    parts[i / 4][i % 4] * of_outputs[i / 2] * (i % 2 ? of_rows.y : of_rows.x);
        });
    }
};
