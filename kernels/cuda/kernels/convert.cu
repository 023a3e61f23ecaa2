/* convert.cu: moves part of a checkpoint from scratch to its place, changing its type, transposing it or
 * recoding it.
 * Layout: a thread for each element, or for each row of a chunk of codes. Reads are contiguous; writes are
 *         too, unless it transposes.
 * Bound:  the copy from the host that comes before it. */
#include "common/tensor/recode.h"
#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/launch.h"

namespace {

__device__ float load(const void *array, pl_dtype dtype, size_t index) {
    if (dtype == PL_F32) return static_cast<const float *>(array)[index];
    uint16_t bits = static_cast<const uint16_t *>(array)[index];
    return dtype == PL_BF16 ? pl_unpack<__nv_bfloat16>(bits).x : pl_unpack<__half>(bits).x;
}

__device__ void store(void *array, pl_dtype dtype, size_t index, float value) {
    if (dtype == PL_F32) {
        static_cast<float *>(array)[index] = value;
    } else {
        uint32_t pair = dtype == PL_BF16 ? pl_pack<__nv_bfloat16>(value, 0) : pl_pack<__half>(value, 0);
        static_cast<uint16_t *>(array)[index] = (uint16_t)pair;
    }
}

/* It subtracts the negated addend, since adding 0 would turn -0 into +0. */
__global__ void convert_kernel(pl_cuda_conversion c) {
    for (uint32_t i = pl_thread_in_grid(); i < c.lines * c.items; i += gridDim.x * blockDim.x)
        store(c.to, c.to_dtype, i / c.items * c.line_step + i % c.items * c.item_step,
              load(c.from, c.from_dtype, i / c.items * c.from_step + i % c.items) - (0.0F - c.addend));
}

/* Rows are inmost where their items lie side by side: all but the codes of a row-major matrix. */
__global__ void recode_kernel(pl_matrix to, pl_coded_piece piece, size_t count) {
    bool along_rows = to.row_major && !piece.factors;
    uint32_t inner = along_rows ? pl_recode_items(&to, &piece) : piece.rows;
    for (size_t i = pl_thread_in_grid(); i < count; i += (size_t)gridDim.x * blockDim.x) {
        uint32_t fast = (uint32_t)(i % inner), slow = (uint32_t)(i / inner);
        pl_recode(&to, &piece, along_rows ? slow : fast, along_rows ? fast : slow);
    }
}

/* Fp8 factors from values that lie row by row. A group may be a whole row, which would take one thread far
 * too long, so a warp shares it. Magnitudes are compared as bits, so that a NaN reaches the scale. */
__global__ void fp8_scales_kernel(pl_matrix to, pl_coded_piece piece, size_t count) {
    const size_t warps = (size_t)gridDim.x * blockDim.x / PL_WARP;
    for (size_t i = pl_thread_in_grid() / PL_WARP; i < count; i += warps) {
        uint32_t row = (uint32_t)(i / piece.cols), item = (uint32_t)(i % piece.cols);
        uint32_t col = piece.col + item * to.coding.group, cols = min(to.coding.group, piece.width - col);
        const uint8_t *values = pl_stored_element(&piece, piece.row + row, col);
        uint32_t largest = 0;
#pragma unroll 4
        for (uint32_t j = pl_lane(); j < cols; j += PL_WARP) {
            float value = pl_stored_real(values + j * piece.col_stride, piece.storage.dtype);
            largest = max(largest, __float_as_uint(fabsf(value)));
        }
        float scale = __uint_as_float(pl_warp_reduce(largest, pl_larger{})) / PL_FP8_LARGEST;
        if (pl_lane() == 0)
            pl_store_scale(&to, piece.first_row + row * piece.row_step, piece.first_col + item, scale);
    }
}

} // namespace

void pl_cuda_convert(const pl_cuda_queue *q, const pl_cuda_conversion *c) {
    constexpr uint32_t THREAD_ELEMENTS = 16;
    uint32_t wanted = pl_cover(c->lines * c->items, THREAD_ELEMENTS), threads = pl_threads_for(wanted, 256);
    PL_LAUNCH(convert_kernel, pl_cover(wanted, threads), threads, 0, q->stream, *c);
}

void pl_cuda_recode(const pl_cuda_queue *q, const pl_matrix *to, const pl_coded_piece *piece) {
    size_t count = (size_t)piece->rows * pl_recode_items(to, piece);
    bool by_warps =
        to->row_major && piece->factors && piece->storage.part == PL_VALUES && !piece->storage.transposed;
    auto kernel = by_warps ? fp8_scales_kernel : recode_kernel;
    uint32_t wanted = (uint32_t)PL_MIN(by_warps ? count * PL_WARP : count / 4 + 1, 1U << 20);
    uint32_t threads = pl_threads_for(wanted, 256);
    PL_LAUNCH(kernel, pl_cover(wanted, threads), threads, 0, q->stream, *to, *piece, count);
}
