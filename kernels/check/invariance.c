/* invariance.c: on the CPU, a sequence's results have the same bits whatever its chunks, its company,
 * its pages, the threads and the limits of a step. It runs a whole layer and the head. */
#include <math.h>
#include <stdlib.h>

#include "common/base/size.h"
#include "kernels/check/checks.h"

enum { TOKENS = 600, PAGES = (TOKENS + PL_PAGE_TOKENS - 1) / PL_PAGE_TOKENS, SCORED_EVERY = 37, SEED = 7 };

typedef struct {
    pl_qkv_args qkv;
    pl_attend_args attend;
    pl_project_args mix, shrink;
    pl_reduce_norm_args norm;
    pl_expand_args expand;
    pl_head_args head;
    pl_angles_args angles;
    float *logits;
    const float *inputs; /* [TOKENS, hidden] */
} model;

typedef struct {
    uint32_t threads, extra_rows;
    uint32_t chunk_rows; /* the most; each chunk's size is random */
    uint32_t companions;
} schedule;

static pl_linear random_linear(rig *r, uint32_t rows, uint32_t cols) {
    const float *weights = rig_normal(r, (size_t)rows * cols, 1.5 / sqrt(PL_MAX(cols, 1)), r->shape.dtype);
    return rig_linear(r, weights, rig_normal(r, rows, 0.2, PL_F32), rows, cols);
}

static model make_model(rig *r, uint32_t sequences) {
    const pl_shape *s = &r->shape;
    uint32_t hidden = s->hidden, pairs = r->attention.head_stride / 2;
    void *normed = rig_take_rows(r, hidden), *delta = rig_take_rows(r, hidden);
    model m = {.inputs = rig_normal(r, (size_t)TOKENS * hidden, 1, PL_F32),
               .logits = rig_take(r, (size_t)s->ranks * s->max_spans, s->vocab_stride * sizeof(float))};
    m.angles =
        (pl_angles_args){.frequencies = rig_copy(r, rig_normal(r, pairs, 0.3, PL_F32), pairs, sizeof(float)),
                         .pairs = pairs,
                         .angles = rig_take(r, (size_t)s->max_rows * pairs, 2 * sizeof(float)),
                         .magnitude = 1};
    m.norm = (pl_reduce_norm_args){.delta = delta,
                                   .scale = 1,
                                   .residual = rig_take(r, s->max_rows, hidden * sizeof(float)),
                                   .kind = r->mlp.gated ? PL_RMS_NORM : PL_LAYER_NORM,
                                   .epsilon = 1e-5F,
                                   .norm.gain =
                                       rig_copy(r, rig_normal(r, hidden, 1, PL_F32), hidden, sizeof(float)),
                                   .out = normed};
    m.qkv = (pl_qkv_args){.shape = r->attention,
                          .in = normed,
                          .weights = random_linear(r, pl_qkv_width(&r->attention), hidden),
                          .angles = m.angles.angles,
                          .pairs = pairs,
                          .kv = rig_kv(r, sequences * PAGES),
                          .query = rig_take_rows(r, pl_query_width(&r->attention))};
    m.attend = (pl_attend_args){.shape = r->attention,
                                .query = m.qkv.query,
                                .kv = m.qkv.kv,
                                .scale = 0.1F,
                                .out = rig_take_rows(r, pl_query_width(&r->attention)),
                                .window = r->mlp.gated ? 0 : 281,
                                .cap = r->mlp.gated ? 0 : 5.0F};
    if (!r->mlp.gated)
        m.attend.sinks =
            rig_copy(r, rig_normal(r, r->attention.heads, 3, PL_F32), r->attention.heads, sizeof(float));
    m.mix = (pl_project_args){.in = m.attend.out,
                              .matrix = random_linear(r, hidden, pl_query_width(&r->attention)).matrix,
                              .out = delta};
    m.expand = (pl_expand_args){.shape = r->mlp,
                                .in = normed,
                                .weights = random_linear(r, pl_up_width(&r->mlp), hidden),
                                .activation = r->mlp.gated ? PL_SILU : PL_GELU_TANH,
                                .out = rig_take_rows(r, r->mlp.width)};
    m.shrink = (pl_project_args){
        .in = m.expand.out, .matrix = random_linear(r, hidden, r->mlp.width).matrix, .out = delta};
    m.head = (pl_head_args){normed, random_linear(r, s->vocab_count, hidden), r->mlp.gated ? 0 : 3.0F};
    return m;
}

static void forward(rig *r, model *m) {
    size_t hidden = r->shape.hidden;
    const pl_batch *b = rig_send_step(r);
    for (size_t i = 0; i < b->header.count.rows; i++)
        rig_upload(r, (float *)m->norm.delta + i * hidden,
                   m->inputs + r->host.rows[PL_MAIN_POOL][i].position * hidden, hidden * sizeof(float));
    m->norm.first = true;
    op->reduce_norm(r->device, b, &m->norm);
    m->norm.first = false;
    op->angles(r->device, b, &m->angles);
    op->qkv(r->device, b, &m->qkv);
    op->attend(r->device, b, &m->attend);
    op->project(r->device, b, &m->mix);
    op->reduce_norm(r->device, b, &m->norm);
    op->expand(r->device, b, &m->expand);
    op->project(r->device, b, &m->shrink);
    op->reduce_norm(r->device, b, &m->norm);
    if (b->header.count.samplers > 0) op->logits(r->device, b, &m->head, m->logits);
    if (b->header.count.targets > 0) op->score(r->device, b, &m->head);
}

static size_t result_floats(const pl_shape *s) {
    return (size_t)TOKENS * (s->hidden + 2) + s->vocab_stride;
}

/* The sequence's span is the step's last. For each token: its residual, and two logprobs if it is scored.
 * After those, rank 0's logits for the last token. */
static void collect(rig *r, const model *m, float *results) {
    size_t hidden = r->shape.hidden;
    const pl_batch_size *count = &r->host.header.count;
    const pl_span *span = &r->host.spans[count->spans - 1];
    for (size_t i = 0; i < span->row_count; i++)
        op->download(r->device, results + (span->first_position + i) * (hidden + 2),
                     m->norm.residual + (span->first_row + i) * hidden, hidden * sizeof(float));
    const pl_score *scored = rig_download(r, r->batch.scored, count->targets, sizeof *scored);
    for (size_t i = 0; i < count->targets; i++) {
        float *logprobs =
            results + r->host.rows[PL_MAIN_POOL][r->host.targets[i].row].position * (hidden + 2) + hidden;
        logprobs[0] = scored[i].logprob;
        logprobs[1] = scored[i].top_logprobs[0];
    }
    if (count->samplers > 0)
        op->download(r->device, results + TOKENS * (hidden + 2),
                     m->logits + (size_t)(count->samplers - 1) * r->shape.vocab_stride,
                     PL_MIN(r->shape.vocab, r->shape.vocab_stride) * sizeof(float));
    rig_finish(r);
}

static void run(rig *r, const schedule *plan, float *results) {
    model m = make_model(r, 1 + plan->companions);
    uint32_t sequences = 1 + plan->companions, *pages = rig_host(r, sequences, PAGES * sizeof *pages);
    for (uint32_t i = 0; i < sequences * PAGES; i++) pages[i] = i % PAGES * sequences + i / PAGES;
    for (uint32_t done = 0, step = 0, rows = 0; done < TOKENS; done += rows, step++) {
        rows = 1 + rig_below(r, PL_MIN(plan->chunk_rows, TOKENS - done));
        rig_new_step(r);
        for (size_t i = 0; i < plan->companions; i++) rig_add_span(r, step, 1, pages + i * PAGES);
        rig_add_span(r, done, rows, pages + (size_t)plan->companions * PAGES);
        for (uint32_t i = 0; i < rows; i++)
            if ((done + i) % SCORED_EVERY == 0)
                r->host.targets[r->host.header.count.targets++] = (pl_target){plan->companions + i, 3, 1};
        for (uint32_t i = 0; i < sequences && done + rows == TOKENS; i++) rig_add_sampler(r, i);
        forward(r, &m);
        collect(r, &m, results);
    }
}

void bits_depend_on_the_request_alone(rig *r) {
    static const schedule plans[] = {{.threads = 1, .chunk_rows = 1},
                                     {.threads = 1, .extra_rows = 200, .chunk_rows = 200},
                                     {.threads = 2, .chunk_rows = 3, .companions = 1},
                                     {.threads = 3, .extra_rows = 9, .chunk_rows = 30, .companions = 3},
                                     {.threads = 5, .extra_rows = 100, .chunk_rows = 100, .companions = 2}};
    static float results[2][TOKENS * 128];
    const pl_shape shape = r->shape;
    PL_ASSERT(result_floats(&shape) <= PL_COUNT(results[0]));
    memset(results, 0, sizeof results);
    for (size_t i = 0; i < PL_COUNT(plans); i++) {
        pl_shape varied = shape;
        varied.threads = plans[i].threads;
        varied.max_rows += plans[i].extra_rows;
        rig_close(r);
        rig_require(r, rig_open(r, &varied, 0));
        rig_begin_check(r, 0, SEED);
        run(r, &plans[i], results[i > 0]);
        if (i == 0) continue;
        rig_expect_same(r, "a token's results", results[1], results[0], TOKENS, shape.hidden + 2);
        rig_expect_bytes(r, "the results", results[1], results[0], result_floats(&shape) * sizeof(float));
    }
}
