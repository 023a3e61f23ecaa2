/* output.c: the output head: whole logits for the rows that are sampled, and summaries for those that are
 * scored. Scoring first works out each target's own logit, so that one walk can also count the likelier. */
#include "common/base/size.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/summary.h"

static float one_logit(const pl_device *d, const pl_head_args *a, const float *row, uint32_t token) {
    float logit[PL_SIMD_UNIT] = {pl_multiply_one(d, row, &a->weights, token)};
    if (a->cap > 0) d->simd->cap(logit, a->cap, PL_SIMD_UNIT);
    return logit[0];
}

void pl_cpu_logits(pl_device *d, const pl_batch *b, const pl_head_args *a, float *logits) {
    uint32_t samplers = b->header.count.samplers;
    if (samplers == 0) return;
    for (uint32_t i = 0; i < samplers; i++) d->scratch.head_rows[i] = b->samplers[i].row;
    size_t rank_floats = (size_t)samplers * d->shape.vocab_stride;
    pl_packed_inputs in = pl_pack_inputs(d, a->in, d->scratch.head_rows, samplers, &a->weights.matrix);
    pl_multiply_into(d, &in, &a->weights,
                     (pl_destination){logits + d->comm.rank * rank_floats, d->shape.vocab_stride, a->cap});
    pl_cpu_comm_all_gather(&d->comm, logits, rank_floats * sizeof *logits);
}

typedef struct {
    const pl_device *d;
    const pl_batch *b;
    const pl_head_args *args;
    pl_summary *summaries;      /* [targets], this rank's */
    uint32_t tile_first, width; /* in the rank's vocabulary */
} score_job;

static void begin_target(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const score_job *j = job;
    const pl_device *d = j->d;
    const pl_target *target = &j->b->targets[item];
    const float *row = (const float *)j->args->in + (size_t)target->row * d->shape.hidden;
    uint32_t local = (uint32_t)target->token - d->shape.vocab_first;
    d->scratch.head_rows[item] = target->row;
    d->scratch.target_logits[item] = local < d->shape.vocab_count ? one_logit(d, j->args, row, local) : 0;
    j->summaries[item] = pl_summary_start();
}

static pl_logprob_query query_for(const score_job *j, uint32_t target) {
    const pl_target *t = &j->b->targets[target];
    return pl_logprob_query_of(t->token, j->d->scratch.target_logits[target], t->logprobs);
}

static void summarise_tile(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const score_job *j = job;
    const pl_shape *s = &j->d->shape;
    pl_logprob_query q = query_for(j, item);
    pl_summary_add(j->d->simd, &j->summaries[item], &q, j->d->scratch.score_tile + (size_t)item * j->width,
                   s->vocab_first + j->tile_first, PL_MIN(j->width, s->vocab_count - j->tile_first));
}

static void report_target(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const score_job *j = job;
    pl_logprob_query q = query_for(j, item);
    pl_summary all = pl_summary_start();
    for (size_t rank = 0; rank < j->d->shape.ranks; rank++)
        pl_summary_merge(&all, &q, &j->d->scratch.summaries[rank * j->b->header.count.targets + item]);
    pl_summary_report(&all, &q, &j->b->scored[item]);
}

void pl_cpu_score(pl_device *d, const pl_batch *b, const pl_head_args *a) {
    uint32_t targets = b->header.count.targets;
    if (targets == 0) return;
    score_job job = {
        .d = d, .b = b, .args = a, .summaries = d->scratch.summaries + (size_t)d->comm.rank * targets};
    pl_thread_pool_run(d->pool, targets, begin_target, &job);
    pl_cpu_comm_all_reduce(&d->comm, d->scratch.target_logits, targets);

    const pl_matrix *m = &a->weights.matrix;
    pl_packed_inputs in = pl_pack_inputs(d, a->in, d->scratch.head_rows, targets, m);
    for (; job.tile_first < d->shape.vocab_count; job.tile_first += PL_SCORE_TILE) {
        job.width =
            (uint32_t)PL_MIN(PL_SCORE_TILE, pl_round_up(d->shape.vocab_count - job.tile_first, PL_PANEL));
        pl_linear tile = {pl_matrix_rows(*m, job.tile_first, job.width),
                          a->weights.bias ? a->weights.bias + job.tile_first : NULL};
        pl_multiply_into(d, &in, &tile, (pl_destination){d->scratch.score_tile, job.width, a->cap});
        pl_thread_pool_run(d->pool, targets, summarise_tile, &job);
    }

    pl_cpu_comm_all_gather(&d->comm, d->scratch.summaries, targets * sizeof(pl_summary));
    if (!d->comm.broken) pl_thread_pool_run(d->pool, targets, report_target, &job);
}
