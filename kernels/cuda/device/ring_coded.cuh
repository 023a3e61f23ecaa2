/* ring_coded.cuh: the formats whose weights are decoded in registers, between shared memory and the tensor
 * cores. A lane takes a run of 16 or 32 adjacent columns of four outputs, within one group or two, so it
 * reads and converts their factors once in a stage. That permutes the depth, which does no harm, since the
 * lane reads the same columns of the inputs.
 *
 * A format is a kind of codes, which says how to copy them and make 16-bit numbers of them, and a kind of
 * factors. To add a format, add whichever of the two is new, and a line to the choice among its like. */
#pragma once

#include "kernels/cuda/device/ring_codes.cuh"

template <typename T, typename Codes, typename Factors>
struct pl_coded_format {
    static constexpr uint32_t RUN = Codes::CHUNKS * PL_CODE_CHUNK, COLUMNS = 4 * RUN, INPUT_BYTES = sizeof(T);
    static constexpr uint32_t LEAST_GROUP = Factors::PAIRS ? RUN / 2 : RUN;
    static constexpr uint32_t FACTORS = Codes::CHUNKS * Codes::STAGED_BYTES; /* their place */
    static constexpr uint32_t WEIGHT_BYTES = FACTORS + Factors::STAGED_BYTES;
    static constexpr uint32_t INPUT_PIECES = COLUMNS / 8;
    static constexpr bool IS_ASYNC = true;
    const pl_matrix &m;
    Codes codes;
    Factors factors;
    uint32_t own_column, input_places[RUN / 8];

    __device__ __forceinline__ pl_coded_format(const pl_cuda_product &p, const pl_ring_warp &warp)
        : m(p.weights), codes(p, warp), factors(m, pl_ring_output(p, warp, pl_lane() / 4 * 4)),
          own_column(pl_held(pl_lane() % 4 * RUN)) {
#pragma unroll
        for (uint32_t i = 0; i < RUN / 8; i++)
            input_places[i] = pl_held(place_of_input(min(pl_lane() / 4, warp.last_row), own_column / 8 + i));
    }

    /* Eight lanes read together: the starts of four runs in each of two rows. */
    static __device__ __forceinline__ uint32_t place_of_input(uint32_t row, uint32_t piece) {
        return (row * INPUT_PIECES + (piece ^ piece / 8 * 2 ^ row % 2)) * PL_PIECE_BYTES;
    }

    /* A run starts before the matrix only by what its first group has there, so its group is always real. */
    __device__ __forceinline__ void copy(char *to, pl_ring_columns columns) const {
        int32_t own = columns.first + own_column;
        codes.copy(to, columns, own);
        uint32_t group = (own + m.phase) >> m.group_shift;
        factors.copy(to + FACTORS, group, own < (int32_t)columns.end);
        if constexpr (Factors::PAIRS) {
            if (factors.are_paired)
                factors.copy_second(to + FACTORS, group + 1, own + PL_CODE_CHUNK < (int32_t)columns.end);
        }
    }

    template <int ROW_TILES>
    __device__ __forceinline__ void multiply(const pl_ring_stage &s, pl_ring_sums<ROW_TILES> &sums) const {
        pl_lane_factors f = factors.read(s.weights + FACTORS);
#pragma unroll
        for (uint32_t c = 0; c < Codes::CHUNKS; c++) {
            if constexpr (Factors::PAIRS) {
                if (c > 0 && factors.are_paired) f = factors.read_second(s.weights + FACTORS);
            }
            uint4 w[2][4];
            codes.decode(s.weights + c * Codes::STAGED_BYTES, f, w);
            pl_for_row_tiles<ROW_TILES>(s.rows, [&](int r) {
#pragma unroll
                for (uint32_t octet = 0; octet < 2; octet++) {
                    uint4 x = *reinterpret_cast<const uint4 *>(s.inputs + input_places[2 * c + octet] +
                                                               place_of_input(8 * r, 0));
#pragma unroll
                    for (int o = 0; o < 2; o++) {
                        const uint4 &top = w[octet][2 * o], &bottom = w[octet][2 * o + 1];
                        pl_mma<T>(sums[o][r], {top.x, bottom.x, top.y, bottom.y}, x.x, x.y);
                        pl_mma<T>(sums[o][r], {top.z, bottom.z, top.w, bottom.w}, x.z, x.w);
                    }
                }
            });
        }
    }

    template <int ROW_TILES>
    __device__ __forceinline__ void finish(pl_ring_sums<ROW_TILES> &sums) const {
        if constexpr (Factors::HAS_ROW_SCALES) {
            const float4 four = factors.row_scales;
            const float of_outputs[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int n = 0; n < 8 * ROW_TILES; n++)
                sums[n % 8 / 4][n / 8][n % 4] *= of_outputs[n % 8 / 2] * Codes::SHRINKAGE;
        }
    }
};

template <typename T, uint32_t BITS>
using pl_integer_format = pl_coded_format<T, pl_integer_codes<T, BITS>, pl_plain_factors<BITS>>;
template <typename T, uint32_t BITS, bool SHIFTED>
using pl_nested_format = pl_coded_format<T, pl_integer_codes<T, BITS>, pl_nested_factors<BITS, SHIFTED>>;
template <typename T>
using pl_narrow_format = pl_coded_format<T, pl_integer_codes<T, 3>, pl_narrow_factors>;
template <typename T>
using pl_fp4_format = pl_coded_format<T, pl_e2m1_codes<T>, pl_byte_factors>;
template <typename T>
using pl_iq4_format = pl_coded_format<T, pl_iq4_codes<T>, pl_iq4_factors>;
template <typename T>
using pl_widened_fp8_format = pl_coded_format<T, pl_fp8_codes<T>, pl_fp8_factors>;
