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
    pl_row row = rows[blockIdx.x];
    for (uint32_t i = threadIdx.x; i < a.pairs; i += blockDim.x) {
        float2 turn;
        sincosf((float)row.position * a.frequencies[row.rope * a.pairs + i], &turn.y, &turn.x);
        reinterpret_cast<float2 *>(a.angles)[(size_t)blockIdx.x * a.pairs + i] = {turn.x * a.magnitude,
                                                                                  turn.y * a.magnitude};
    }
}

/* A spare row attends to one key of the step's first page. Whatever that holds, NaN too, stays in its row. */
__global__ void pad_kernel(pl_batch b, uint32_t rows) {
    pl_row row = {};
    row.page = PL_CUDA_NO_PAGE;
    pl_span span = {};
    span.row_count = 1;
    pl_sampler greedy = {};
    greedy.top_p = greedy.repetition_penalty = 1.0F;
    greedy.logprobs = -1;
    for (uint32_t i = b.header.count.rows + threadIdx.x; i < rows; i += blockDim.x) {
#pragma unroll
        for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++)
            if (b.rows[pool]) b.rows[pool][i] = row;
        span.first_row = greedy.row = greedy.span = i;
        b.spans[i] = span;
        b.samplers[i] = greedy;
    }
}

} // namespace

void pl_cuda_pad(const pl_cuda_queue *q, const pl_batch *b, uint32_t rows) {
    PL_LAUNCH(pad_kernel, 1, PL_WARP, 0, q->stream, *b, rows);
}

void pl_cuda_embed(const pl_cuda_queue *q, const pl_batch *b, const pl_embed_args *a) {
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, embed_kernel);
    uint32_t threads = pl_threads_for(q->shape.hidden / 8, 512);
    PL_LAUNCH(kernel, b->header.count.rows, threads, 0, q->stream, pl_cuda_vocab_shard_of(&q->shape),
              b->rows[PL_MAIN_POOL], b->sampled, *a);
}

void pl_cuda_angles(const pl_cuda_queue *q, const pl_batch *b, const pl_angles_args *a) {
    PL_LAUNCH(angles_kernel, b->header.count.rows, pl_threads_for(a->pairs, 128), 0, q->stream,
              b->rows[PL_MAIN_POOL], *a);
}
