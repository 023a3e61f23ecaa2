/* embed.cu: a step's inputs: its tokens' embeddings and its positions' rotary angles.
 * Layout: a block for each row.
 * Bytes:  2 or 4 read and 2 written for an element of an embedding; 8 written for an angle.
 * Bound:  launch latency. Each runs once in a step. */
#include "kernels/cuda/device/weights.cuh"
#include "kernels/cuda/launch.h"

namespace {

template <typename T>
__global__ void embed_kernel(pl_cuda_vocab_shard s, const pl_row *rows, const pl_score *sampled,
                             pl_embed_args a) {
    pl_release_next();
    pl_await_inputs();
    pl_row row = rows[blockIdx.x];
    int32_t token = row.token >= 0 ? row.token : max(sampled[-1 - row.token].token, 0);
    if (threadIdx.x == 0 && row.page != PL_CUDA_NO_PAGE)
        a.page_tokens[(size_t)row.page * PL_PAGE_TOKENS + row.position % PL_PAGE_TOKENS] = token;

    size_t own = (uint32_t)token - s.vocab_first; /* wraps for an earlier rank's token */
    for (uint32_t i = 8 * threadIdx.x; i < s.hidden; i += 8 * blockDim.x) {
        pl_octet sum = {};
        if (own < s.vocab_count) sum = pl_load_weights<T>(a.tokens, (uint32_t)own, i);
        if (row.position < a.positions.rows) sum += pl_load_weights<T>(a.positions, row.position, i);
        pl_store_octet(static_cast<T *>(a.out) + (size_t)blockIdx.x * s.hidden + i, sum);
    }
}

__global__ void angles_kernel(const pl_row *rows, pl_angles_args a) {
    pl_release_next();
    pl_await_inputs();
    pl_row row = rows[blockIdx.x];
    for (uint32_t i = threadIdx.x; i < a.pairs; i += blockDim.x) {
        float2 turn;
        sincosf((float)row.position * a.frequencies[row.rope * a.pairs + i], &turn.y, &turn.x);
        reinterpret_cast<float2 *>(a.angles)[(size_t)blockIdx.x * a.pairs + i] = {turn.x * a.magnitude,
                                                                                  turn.y * a.magnitude};
    }
}

} // namespace

void pl_cuda_embed(const pl_cuda_queue *q, const pl_batch *b, const pl_embed_args *a) {
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, embed_kernel);
    uint32_t threads = pl_threads_for(q->shape.hidden / 8, 512);
    pl_launch_early(q->early, kernel, b->header.count.rows, threads, 0, q->stream,
                    pl_cuda_vocab_shard_of(&q->shape), b->rows[PL_MAIN_POOL], b->sampled, *a);
}

void pl_cuda_angles(const pl_cuda_queue *q, const pl_batch *b, const pl_angles_args *a) {
    pl_launch_early(q->early, angles_kernel, b->header.count.rows, pl_threads_for(a->pairs, 128), 0,
                    q->stream, b->rows[PL_MAIN_POOL], *a);
}
