/* score.cu: prompt logprobs, from tiles of logits that are made, tallied and overwritten.
 * Layout: a warp for each target.
 * Bytes:  4 for each logit, mostly from L2, against 2 * hidden operations to make it.
 * Order:  fixed by the shape. A token's rank is counted against its logit from a separate dot product, since
 *         its tile may come last. So beyond the listed alternatives, a tie within rounding may go
 *         either way. */
#include "kernels/cuda/device/tally.cuh"
#include "kernels/cuda/device/weights.cuh"
#include "kernels/cuda/launch.h"

namespace {

constexpr uint32_t THREADS = 128;

template <typename T>
__global__ void pick_kernel(pl_cuda_vocab_shard s, pl_cuda_targets t, pl_head_args a, void *picked,
                            float *target_logits) {
    size_t index = pl_thread_in_grid() / PL_WARP;
    if (index >= t.count) return;
    pl_target target = t.targets[index];
    size_t own = (uint32_t)target.token - s.vocab_first; /* wraps for an earlier rank's token */
    float logit = 0;
    for (uint32_t i = 8 * pl_lane(); i < s.hidden; i += 8 * PL_WARP) {
        pl_octet x = pl_load_octet(static_cast<const T *>(a.in) + (size_t)target.row * s.hidden + i);
        pl_store_octet(static_cast<T *>(picked) + index * s.hidden + i, x);
        if (own >= s.vocab_count) continue;
        pl_octet w = pl_load_weights<T>(a.weights.matrix, (uint32_t)own, i);
#pragma unroll
        for (int j = 0; j < 8; j++) logit += x.v[j] * w.v[j];
    }
    logit = pl_warp_reduce(logit, pl_plus{});
    if (own < s.vocab_count && a.weights.bias) logit += a.weights.bias[own];
    if (pl_lane() == 0) target_logits[index] = a.cap > 0 ? pl_cap(logit, a.cap) : logit;
    pl_tally().store(t.tallies[index]);
}

__global__ void tally_kernel(pl_cuda_targets t, pl_cuda_scratch scratch, uint32_t first_token,
                             uint32_t tokens) {
    size_t index = pl_thread_in_grid() / PL_WARP;
    if (index >= t.count) return;
    pl_tally tally;
    tally.resume(t.tallies[index]);
    tally.walk(static_cast<const float *>(scratch.work) + index * scratch.score_tokens, tokens, first_token,
               t.targets[index].token, scratch.target_logits[index]);
    __syncwarp();
    tally.store(t.tallies[index]);
}

__global__ void report_kernel(pl_cuda_targets t, const pl_cuda_tally *tallies, uint32_t ranks) {
    size_t index = pl_thread_in_grid() / PL_WARP;
    if (index >= t.count) return;
    pl_tally tally;
    tally.resume(tallies[index]);
    for (size_t rank = 1; rank < ranks; rank++) tally.merge(tallies[rank * t.rank_stride + index]);
    tally.report(t.targets[index].token, t.targets[index].logprobs, t.scores[index]);
}

uint32_t blocks_for(const pl_cuda_targets *t) {
    return pl_cover(t->count, THREADS / PL_WARP);
}

} // namespace

void pl_cuda_pick_targets(const pl_cuda_queue *q, const pl_cuda_targets *t, const pl_head_args *a) {
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, pick_kernel);
    PL_LAUNCH(kernel, blocks_for(t), THREADS, 0, q->stream, pl_cuda_vocab_shard_of(&q->shape), *t, *a,
              q->scratch.picked, q->scratch.target_logits);
}

void pl_cuda_tally_tile(const pl_cuda_queue *q, const pl_cuda_targets *t, uint32_t first_token,
                        uint32_t tokens) {
    PL_LAUNCH(tally_kernel, blocks_for(t), THREADS, 0, q->stream, *t, q->scratch, first_token, tokens);
}

void pl_cuda_report_scores(const pl_cuda_queue *q, const pl_cuda_targets *t) {
    PL_LAUNCH(report_kernel, blocks_for(t), THREADS, 0, q->stream, *t, q->scratch.tallies, q->shape.ranks);
}
