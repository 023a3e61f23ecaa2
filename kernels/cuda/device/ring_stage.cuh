/* ring_stage.cuh: what ring_kernel.cuh asks of a format of weights. A stage is some columns of a warp's 32
 * outputs, and the same columns of the inputs, in shared memory. const Format format(p, warp);
 *     format.copy(weights, columns);                      // only starts the copies
 *     format.multiply(stage, sums);                       // once they have landed
 *     format.finish(sums);                                // after the last stage
 * A format also has these constants, and a function `place_of_input(row, piece)`, which arranges a stage's
 * inputs so that its own reads of them fall in different banks. A piece is 16 bytes, and places are in bytes.
 *     COLUMNS        in a stage
 *     INPUT_BYTES    of an input: 2, or 1 for fp8
 *     WEIGHT_BYTES   of shared memory for a warp's stage, with the factors
 *     RUN            the adjacent columns that a lane takes
 *     LEAST_GROUP    the fewest columns that may share their factors
 *     IS_ASYNC       false if `copy` reads with ordinary loads
 *
 * Weights are the tensor cores' first operand, so that as few as eight rows fill the second.
 * sums[o][r][i] is for row 8r + 2t + i % 2 and output 4g + 2o + i / 2, with g and t as in primitives.cuh. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/launch.h"

constexpr uint32_t PL_PIECE_BYTES = sizeof(uint4);

/* A stage's columns. Those before 0 and from `end` on are filled with zeros, and are not read. */
struct pl_ring_columns {
    int32_t first;
    uint32_t end;

    __device__ __forceinline__ bool has(int32_t column) const {
        return (uint32_t)column < end;
    }
};

struct pl_ring_stage {
    const char *weights, *inputs;
    const float *input_scales; /* of fp8 inputs */
    uint32_t rows;             /* that are in use */
};

/* What a warp works on. */
struct pl_ring_warp {
    uint32_t expert, first_output;
    uint32_t last_row; /* of the first eight that a stage's inputs have room for */
};

template <int ROW_TILES>
using pl_ring_sums = float[2][ROW_TILES][4];

/* The matrix's row that is one of a warp's outputs. A panel past the end repeats the last. */
static __device__ __forceinline__ uint32_t pl_ring_output(const pl_cuda_product &p, const pl_ring_warp &warp,
                                                          uint32_t output) {
    return warp.expert * p.outputs + min(warp.first_output + output / 16 * 16, p.outputs - 16) + output % 16;
}

/* These copy and read the lane's own item of an array. Items are a piece apart whatever their size, so that
 * one register finds them all. */
constexpr uint32_t PL_OWN_BYTES = PL_WARP * PL_PIECE_BYTES;

template <typename Item>
__device__ __forceinline__ void pl_copy_own(char *array, const void *from, bool wanted) {
    pl_copy_weights_async<sizeof(Item)>(array + pl_lane() * PL_PIECE_BYTES, from, wanted);
}

template <typename Item>
__device__ __forceinline__ Item pl_read_own(const char *array) {
    return *reinterpret_cast<const Item *>(array + pl_lane() * PL_PIECE_BYTES);
}

/* Calls body(r) for each tile of eight rows that is in use. A large block leaves them out in twos, which
 * keeps four independent sums between two branches. */
template <int ROW_TILES, typename Body>
__device__ __forceinline__ void pl_for_row_tiles(uint32_t rows, Body body) {
    constexpr int TOGETHER = ROW_TILES > 2 ? 2 : 1;
#pragma unroll
    for (int r = 0; r < ROW_TILES; r++) {
        if (r > 0 && r % TOGETHER == 0 && 8U * r >= rows) return;
        body(r);
    }
}
