/* peer_test.cu: the inputs and the verdict for a round of the custom all-reduce. Both stay on the device,
 * so that thousands of rounds follow one another as closely as a step's do. Any rank can work out every
 * rank's delta.
 * Layout: a block for each row.
 * Bytes:  dealing writes 2RH, and judging reads 6RH.
 * Bound:  launch latency. */
#include "common/base/random.h"
#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/norm.h"

namespace {

constexpr uint32_t MAX_THREADS = 256;

/* Whole numbers below 16, whose sums are exact in bfloat16. Their unit changes with the round, so that a
 * total that was left from an earlier one shows in the norm. */
__device__ __forceinline__ pl_octet dealt(uint32_t round, uint32_t rank, uint32_t column) {
    uint64_t bits =
        pl_random_at((uint64_t)round * PL_CUDA_MAX_PEERS + rank, (uint64_t)blockIdx.x << 32 | column);
    pl_octet octet;
#pragma unroll
    for (int i = 0; i < 8; i++) octet.v[i] = (float)(((uint32_t)(bits >> 4 * i) & 15) << round % 5);
    return octet;
}

template <typename T>
__global__ void deal_kernel(pl_cuda_peer_round r, uint32_t hidden, uint32_t rank) {
    pl_release_next();
    pl_await_inputs();
    for (uint64_t since_ns = 0; pl_thread_in_grid() == 0 && pl_keep_waiting(since_ns, r.delay_ns);) continue;
    for (uint32_t column = 8 * threadIdx.x; column < hidden; column += 8 * blockDim.x) {
        pl_store_octet(static_cast<T *>(r.delta) + (blockIdx.x * hidden + column),
                       dealt(r.number, rank, column));
        if (blockIdx.x == 0) pl_store_octet(r.gain + column, {{1, 1, 1, 1, 1, 1, 1, 1}});
    }
}

/* The norm is an RMS norm, with an epsilon of 1. */
template <typename T>
__global__ void judge_kernel(pl_cuda_peer_round r, uint32_t hidden, uint32_t ranks, uint32_t *wrong) {
    pl_release_next();
    pl_await_inputs();
    const float *residual = r.residual + blockIdx.x * hidden;
    bool right = true;
    float squares = 0;
    for (uint32_t column = 8 * threadIdx.x; column < hidden; column += 8 * blockDim.x) {
        pl_octet sum = {}, got = pl_load_octet(residual + column);
        for (uint32_t rank = 0; rank < ranks; rank++) sum += dealt(r.number, rank, column);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            right &= got.v[i] == sum.v[i];
            squares += sum.v[i] * sum.v[i];
        }
    }
    float scale = rsqrtf(pl_block_reduce(squares, pl_plus{}, PL_SHARED(float)) / (float)hidden + 1);
    for (uint32_t column = 8 * threadIdx.x; column < hidden; column += 8 * blockDim.x) {
        pl_octet sum = pl_load_octet(residual + column);
        pl_octet got = pl_load_octet(static_cast<const T *>(r.out) + (blockIdx.x * hidden + column));
#pragma unroll
        for (int i = 0; i < 8; i++) right &= fabsf(got.v[i] - sum.v[i] * scale) <= sum.v[i] * scale * 0x1p-7F;
    }
    if (!right) *static_cast<volatile uint32_t *>(wrong) = 1 + r.number;
}

uint32_t threads_for(const pl_cuda_queue *q) {
    return pl_threads_for(q->shape.hidden / 8, MAX_THREADS);
}

} // namespace

void pl_cuda_deal_round(const pl_cuda_queue *q, const pl_cuda_peer_round *round, const pl_cuda_mailboxes *m) {
    pl_launch_early(q->early, PL_FOR_DTYPE(q->shape.dtype, deal_kernel), round->rows, threads_for(q), 0,
                    q->stream, *round, q->shape.hidden, m->rank);
}

void pl_cuda_judge_round(const pl_cuda_queue *q, const pl_cuda_peer_round *round,
                         const pl_cuda_mailboxes *m) {
    pl_launch_early(q->early, PL_FOR_DTYPE(q->shape.dtype, judge_kernel), round->rows, threads_for(q),
                    PL_WARP * sizeof(float), q->stream, *round, q->shape.hidden, m->ranks, &m->faults->wrong);
}
