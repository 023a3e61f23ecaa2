/* pass.c: the table of operations that a trial's forward pass is given.
 *
 * The bounds. A candidate has the baseline's inputs and precision, so the two differ only in where they
 * round. One rounding moves a result by 0.4 u on average, where u is the unit roundoff. A gated product has
 * up to six on the way (two matrices' weights, two sums, and each side's result), which add up to about 1.5 u
 * with the activation's slope. The bound is 8 u: 3.1% in bfloat16, and 0.4% in float16. Quantised products
 * get 12 u of bfloat16, 4.7%, whatever the type: scales are rounded to it, and a group's shift is large
 * beside its weights.
 *
 * fp8 gets 6.25%. Its tensor cores truncate their sums to some 14 bits, which can cost 2% over a long depth.
 * And where a value is rounded to E4M3 on the way, a difference of d flips some codes by a whole step s,
 * which comes to sqrt(d s), or about 1.5%. Each bound is below the 8% that scales in the wrong order can
 * cost. */
#include "kernels/cuda/choice/pass.h"

#include <math.h>

#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/host/products.h"
#include "kernels/cuda/norm.h"

#define BFLOAT16_ROUNDOFF 0x1p-8F
#define FLOAT16_ROUNDOFF 0x1p-11F
#define FP8_BOUND 0x1p-4F
/* This need only show that the codes are there and in order, since their source has had the tight bound. */
#define FUSED_FP8_BOUND 0x1p-3F

typedef struct {
    const pl_cuda_watcher *watcher;
    uint32_t calls, collectives; /* so far */
    pl_cuda_result *step_results;
} pass;

/* A table's functions have no context, and a worker has one thread. */
static pass current;

static float bound_for(const pl_shape *s, const pl_matrix *weights) {
    if (weights && weights->coding.form == PL_FLOAT8) return FP8_BOUND;
    if (weights && weights->coding.bits) return 12 * BFLOAT16_ROUNDOFF;
    return 8 * (s->dtype == PL_BF16 ? BFLOAT16_ROUNDOFF : FLOAT16_ROUNDOFF);
}

static pl_cuda_result activations(const pl_device *d, const pl_batch *b, void *data, uint32_t width,
                                  const pl_matrix *weights) {
    const pl_shape *s = &d->queue.shape;
    return (pl_cuda_result){.data = data,
                            .dtype = s->dtype,
                            .rows = width > 0 ? b->header.count.rows : 0,
                            .width = width,
                            .stride = width,
                            .bound = bound_for(s, weights)};
}

static pl_cuda_result logits_of(const pl_device *d, const pl_matrix *head, void *data, uint32_t rows,
                                uint32_t stride) {
    return (pl_cuda_result){.data = data,
                            .dtype = PL_F32,
                            .rows = rows,
                            .width = head->rows,
                            .stride = stride,
                            .bound = bound_for(&d->queue.shape, head)};
}

static bool begin(pl_cuda_call *call, bool is_collective) {
    call->index = current.calls++;
    call->stage = 2 * current.collectives + is_collective;
    current.collectives += is_collective;
    return current.watcher->before(current.watcher->context, call);
}

static void end(const pl_cuda_call *call) {
    current.watcher->after(current.watcher->context, call);
}

/* Returns the bound on the consumer's result, or 0 if it reads only what can be compared directly. */
static float expose(pl_consumer *consumer) {
    if (current.watcher->wants_every_result) consumer->alone = false;
    return consumer->matrix && consumer->matrix->coding.form == PL_FLOAT8 ? FUSED_FP8_BOUND : 0;
}

/* The experts that may read its output choose their own routes in a step, so only the output is compared.
 * NCCL's rings round after each rank. */
static void reduce_norm(pl_device *d, const pl_batch *b, const pl_reduce_norm_args *given) {
    const pl_shape *s = &d->queue.shape;
    pl_reduce_norm_args a = *given;
    expose(&a.consumer);
    pl_cuda_call call = {.result = activations(d, b, a.out, pl_cuda_writes_norm(&a) ? s->hidden : 0, NULL),
                         .overwrites = true,
                         .residual = activations(d, b, a.residual, s->hidden, NULL)};
    call.residual.dtype = PL_F32;
    if (!begin(&call, true)) return;
    pl_cuda_op_reduce_norm(d, b, &a);
    end(&call);
}

static void qkv(pl_device *d, const pl_batch *b, const pl_qkv_args *a) {
    uint32_t width = a->first_head == 0 ? pl_query_width(&a->shape) : 0;
    pl_cuda_call call = {.result = activations(d, b, a->query, width, &a->weights.matrix),
                         .overwrites = true,
                         .reader_bound = FP8_BOUND, /* the cache may be of 8 bits */
                         .writes_cache = true};
    if (!begin(&call, false)) return;
    pl_cuda_op_qkv(d, b, a);
    end(&call);
}

/* No candidate serves it, but every rank must come here in each pass that goes this far. */
static void finish_qkv(pl_device *d, const pl_batch *b, const pl_finish_qkv_args *a) {
    pl_cuda_call call = {0};
    if (!begin(&call, true)) return;
    pl_cuda_op_finish_qkv(d, b, a);
    end(&call);
}

/* The softmax multiplies a rounding of the queries or keys by the scores' deviation, and the bounds allow for
 * one of 1. Gemma 4 leaves the scaling to its norms' gains, so with random weights it would have 16 or 23. */
static void attend(pl_device *d, const pl_batch *b, const pl_attend_args *given) {
    pl_attend_args a = *given;
    a.scale = fminf(a.scale, 1 / sqrtf((float)a.shape.head_stride));
    pl_cuda_call call = {.result = activations(d, b, a.out, pl_attended_width(&a.shape), NULL),
                         .overwrites = true,
                         .reads_cache = true,
                         .reader_bound = expose(&a.consumer)};
    if (!begin(&call, false)) return;
    pl_cuda_op_attend(d, b, &a);
    end(&call);
}

/* No candidate serves it, but a pass that stops short must leave it out. */
static void recur(pl_device *d, const pl_batch *b, const pl_recur_args *a) {
    pl_cuda_call call = {.result = activations(d, b, a->out, pl_recurrent_width(&a->shape), NULL),
                         .overwrites = true};
    if (!begin(&call, false)) return;
    pl_cuda_op_recur(d, b, a);
    end(&call);
}

static void expand(pl_device *d, const pl_batch *b, const pl_expand_args *given) {
    pl_expand_args a = *given;
    pl_cuda_call call = {.result = activations(d, b, a.out, a.shape.width, &a.weights.matrix),
                         .overwrites = true,
                         .reader_bound = expose(&a.consumer)};
    if (!begin(&call, false)) return;
    pl_cuda_op_expand(d, b, &a);
    end(&call);
}

static void project(pl_device *d, const pl_batch *b, const pl_project_args *a) {
    pl_cuda_call call = {.result = activations(d, b, a->out, a->matrix.rows, &a->matrix),
                         .overwrites = !a->adds};
    if (!begin(&call, false)) return;
    pl_cuda_op_project(d, b, a);
    end(&call);
}

/* A random router would give every expert the same share, and leave none empty. */
static void experts(pl_device *d, const pl_batch *b, const pl_experts_args *given) {
    pl_experts_args a = *given;
    a.router = NULL;
    if (pl_cuda_healthy(d)) pl_cuda_draw_routes(&d->queue, b->header.count.rows, &a.shape, a.routes);
    pl_cuda_call call = {.result =
                             activations(d, b, a.out, pl_expert_size(&a.shape, d->queue.shape.hidden), &a.up),
                         .overwrites = a.first};
    if (!begin(&call, false)) return;
    pl_cuda_op_experts(d, b, &a);
    end(&call);
}

static void multiply_by_head(pl_device *d, const pl_head_args *a, uint32_t outputs, pl_cuda_result into,
                             uint32_t row_limit) {
    if (outputs == 0) return;
    pl_linear part = {pl_matrix_rows(a->weights.matrix, 0, outputs), a->weights.bias};
    pl_cuda_call call = {.result = into, .overwrites = true};
    call.result.rows = PL_MIN(into.rows, row_limit);
    call.result.width = outputs;
    if (!begin(&call, false)) return;
    pl_cuda_product p =
        pl_cuda_product_of(a->in, call.result.rows, &part, PL_CUDA_STORE_LOGITS, into.data, into.stride);
    p.cap = a->cap;
    if (pl_cuda_healthy(d)) pl_cuda_multiply(d, &p, row_limit);
    end(&call);
}

/* Sampling and scoring keep little of their logits, so their products are asked for directly: by the whole
 * head, by a tile of it, and by the last tile. */
static void head_products(pl_device *d, const pl_batch *b, const pl_head_args *a, float *logits) {
    const pl_shape *s = &d->queue.shape;
    const pl_cuda_scratch *scratch = &d->queue.scratch;
    const pl_matrix *head = &a->weights.matrix;
    uint32_t rows = b->header.count.rows;
    if (s->vocab_count == 0) return;
    multiply_by_head(d, a, head->rows, logits_of(d, head, logits, rows, s->vocab_stride), s->max_spans);
    pl_cuda_result tile = logits_of(d, head, scratch->work, rows, scratch->score_tokens);
    multiply_by_head(d, a, scratch->score_tokens, tile, scratch->score_rows);
    multiply_by_head(d, a, head->rows % scratch->score_tokens, tile, scratch->score_rows);
}

static void skip_sample(pl_device *d, const pl_batch *b, const float *logits, const int32_t *page_tokens) {
    (void)d, (void)b, (void)logits, (void)page_tokens;
}

static void begin_step(pl_device *d, const pl_batch *b, const pl_embed_args *a) {
    pl_cuda_begin_step(d, b);
    pl_cuda_op_embed(d, b, a);
}

static void run(pl_device *d, const pl_trial_model *model, pl_ops *table, bool whole) {
    table->embed = begin_step;
    d->choices.ask = current.watcher->ask;
    d->choices.context = current.watcher->context;
    model->run(model->context, table, whole);
    d->choices.ask = NULL;
    pl_cuda_check_launches(&d->failure);
}

void pl_cuda_run_pass(pl_device *d, const pl_trial_model *model, const pl_cuda_watcher *watcher) {
    pl_ops table = *model->ops;
    table.reduce_norm = reduce_norm;
    table.qkv = qkv;
    table.finish_qkv = finish_qkv;
    table.attend = attend;
    table.recur = recur;
    table.expand = expand;
    table.project = project;
    table.experts = experts;
    table.logits = head_products;
    table.sample = skip_sample;
    current = (pass){.watcher = watcher};
    run(d, model, &table, false);
}

static void note_step_results(pl_device *d, const pl_batch *b, const pl_head_args *a, float *logits) {
    const pl_shape *s = &d->queue.shape;
    uint32_t samplers = b->header.count.samplers;
    current.step_results[0] = activations(d, b, (void *)a->in, s->hidden, NULL);
    current.step_results[1] =
        logits_of(d, &a->weights.matrix, logits + (size_t)d->comm.rank * samplers * s->vocab_stride,
                  s->vocab_count > 0 ? samplers : 0, s->vocab_stride);
    pl_cuda_op_logits(d, b, a, logits);
}

void pl_cuda_run_whole_step(pl_device *d, const pl_trial_model *model, const pl_cuda_watcher *watcher,
                            pl_cuda_result results[2]) {
    pl_ops table = *model->ops;
    table.logits = note_step_results;
    current = (pass){.watcher = watcher, .step_results = results};
    run(d, model, &table, true);
}
