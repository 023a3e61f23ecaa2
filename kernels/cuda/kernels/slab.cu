/* slab.cu: decodes some rows of a quantised matrix to the model's type, row-major, for cuBLASLt.
 * Layout: a block for a panel's 16 rows and 1,024 columns. A thread takes chunks of one row, so a warp reads
 *         and writes whole sectors.
 * Bytes:  the codes, and 2 written for each weight.
 * Bound:  memory bandwidth. */
#include "kernels/cuda/device/weights.cuh"
#include "kernels/cuda/launch.h"

namespace {

constexpr uint32_t THREADS = 256, BLOCK_CHUNKS = 64;

template <typename T>
__global__ void __launch_bounds__(THREADS, 2) slab_kernel(pl_matrix m, void *slab) {
    uint32_t row = blockIdx.x * PL_CODE_LANES + threadIdx.x % PL_CODE_LANES;
    uint32_t end = min((blockIdx.y + 1) * BLOCK_CHUNKS * PL_CODE_CHUNK, m.cols);
    uint4 *to = reinterpret_cast<uint4 *>(static_cast<T *>(slab) + (size_t)row * m.cols);
    for (uint32_t col = (blockIdx.y * BLOCK_CHUNKS + threadIdx.x / PL_CODE_LANES) * PL_CODE_CHUNK; col < end;
         col += blockDim.x) {
        pl_code_octet first = pl_load_codes(&m, row, col), second = pl_load_codes(&m, row, col + 8);
        uint4 low = pl_decode_octet<T>(m, row, col, first),
              high = pl_decode_octet<T>(m, row, col + 8, second);
        to[col / 8] = low;
        to[col / 8 + 1] = high;
    }
}

} // namespace

void pl_cuda_decode_slab(const pl_cuda_queue *q, const pl_matrix *rows) {
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, slab_kernel);
    PL_LAUNCH(kernel, dim3(rows->rows / PL_CODE_LANES, pl_cover(rows->cols, BLOCK_CHUNKS * PL_CODE_CHUNK)),
              pl_threads_for(rows->cols, THREADS), 0, q->stream, *rows, q->scratch.slab);
}
