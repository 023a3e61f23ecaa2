/* warm.c: the driver loads a kernel when it is first launched, and cuBLASLt and NCCL allocate when they first
 * meet a size. So every kernel, planned product and size of collective runs once here, before free memory is
 * measured. All matrices are one region of zeros, so the block is smaller than the model's own. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/fp8.h"
#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/host/products.h"
#include "kernels/cuda/host/reduce.h"
#include "kernels/cuda/sample.h"

/* The trial step has a span of one row and a span of two, and claims a context that has to be split. */
enum { TRIAL_ROWS = 3, TRIAL_CONTEXT = 4096, GATHERED_TEST_BYTES = 64 };
static const pl_batch_size trial_size = {
    .pools = 1, .rows = TRIAL_ROWS, .spans = 2, .pages = 2, .samplers = 1, .targets = 1};

typedef struct {
    void *scratch;
    void *zeros; /* only read */
    void *out;   /* holds any result that scratch.work does not */
    size_t out_bytes;
    pl_batch batch;
    pl_kv kv;
    int32_t *page_tokens;
    float *residual;
} trial;

static size_t values_bytes(const pl_shape *s, uint32_t rows, uint32_t cols) {
    return pl_cuda_sizes.matrix_bytes(s->dtype, rows, cols);
}

static size_t logits_bytes(const pl_shape *s, uint32_t samplers) {
    return pl_cuda_sizes.matrix_bytes(PL_F32, samplers, s->vocab_stride);
}

static size_t largest_page_bytes(const pl_shape *s) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < s->attention_shapes; i++)
        bytes = PL_MAX(bytes, pl_cuda_sizes.page_bytes(s->kv_dtype, &s->attention[i]));
    return bytes;
}

static void lay_out(const pl_device *d, pl_arena *a, trial *t) {
    const pl_shape *s = &d->queue.shape;
    const pl_largest_sizes most = pl_largest_sizes_of(s);
    size_t least = values_bytes(s, PL_CUDA_OWN_ROWS, PL_MAX(s->hidden, most.qkv_width));
    size_t zero_bytes = PL_MAX(least, pl_mul(s->ranks, logits_bytes(s, 1)));
    for (const pl_cuda_gemm_plan *plan = d->blas.plans; plan < d->blas.plans + d->blas.plan_count; plan++)
        zero_bytes = PL_MAX(zero_bytes,
                            values_bytes(s, PL_MAX(plan->gemm.rows, plan->gemm.outputs), plan->gemm.depth));
    t->out_bytes = PL_MAX(least, (size_t)PL_MAX_RANKS * GATHERED_TEST_BYTES);
    t->out_bytes = PL_MAX(t->out_bytes, values_bytes(s, s->max_rows, s->hidden));
    t->out_bytes = PL_MAX(t->out_bytes, pl_mul(s->ranks, logits_bytes(s, s->max_spans)));

    t->scratch = pl_take(a, 1, pl_cuda_sizes.scratch_bytes(s));
    t->zeros = pl_take(a, 1, zero_bytes);
    t->out = pl_take(a, 1, t->out_bytes);
    pl_batch_carve(a, &trial_size, &t->batch);
    t->kv = (pl_kv){pl_take(a, 2, largest_page_bytes(s)), 2, PL_MAIN_POOL};
    t->page_tokens = pl_take(a, 2, PL_PAGE_TOKENS * sizeof(int32_t));
    t->residual = pl_take(a, TRIAL_ROWS, s->hidden * sizeof(float));
}

static void upload_step(pl_device *d, pl_batch *b) {
    static const pl_row rows[TRIAL_ROWS] = {{.page = 0}, {.page = 1}, {.position = 1, .page = 1}};
    static const pl_span spans[] = {{.row_count = 1}, {.first_row = 1, .row_count = 2, .first_page = 1}};
    static const uint32_t pages[] = {0, 1};
    static const pl_sampler greedy = {.top_p = 1, .repetition_penalty = 1, .logprobs = -1};
    b->header = (pl_batch_header){
        .count = trial_size, .single_spans = 1, .longest_span = 2, .longest_context = TRIAL_CONTEXT};
    pl_cuda_op_upload(d, b->rows[PL_MAIN_POOL], rows, sizeof rows);
    pl_cuda_op_upload(d, b->spans, spans, sizeof spans);
    pl_cuda_op_upload(d, b->pages[PL_MAIN_POOL], pages, sizeof pages);
    /* This goes as a step's masks do, since the driver may equip a queue only when it is first used. */
    pl_cuda_op_use_copy_queue(d, true);
    pl_cuda_op_upload(d, b->samplers, &greedy, sizeof greedy);
    pl_cuda_op_mark(d, 0);
    pl_cuda_op_use_copy_queue(d, false);
    pl_cuda_op_await(d, 0);
}

/* ring.cu's kernels were loaded when the device was opened. */
static void launch_coded_kernels(pl_device *d, pl_cuda_product p) {
    const pl_cuda_queue *q = &d->queue;
    pl_matrix *m = &p.weights;
    *m = (pl_matrix){.data = m->data,
                     .rows = p.outputs,
                     .cols = p.depth,
                     .coding = {.bits = 4, .form = PL_CENTRED, .scale_dtype = PL_F16, .group = 16},
                     .groups = 1,
                     .group_shift = 4};
    pl_arrange_codes(m, PL_CUDA);
    if (q->scratch.slab_bytes > 0 && pl_cuda_try(d, PL_CUDA_BIT(PL_CUDA_DECODED_SLAB))) {
        pl_cuda_decode_slab(q, m);
        pl_cuda_tried(d);
    }
    p.rows = 1;
    m->order = m->data;
    if (q->shape.reorders) pl_cuda_reorder(q, &p);

    pl_coded_piece piece = {.data = m->data,
                            .storage = pl_values_storage(PL_F16, false),
                            .width = 1,
                            .factors = true,
                            .rows = 1,
                            .cols = 1};
    m->data = p.out;
    pl_cuda_recode(q, m, &piece);
    m->coding = (pl_coding){.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = 16};
    pl_arrange_codes(m, PL_CUDA);
    pl_cuda_recode(q, m, &piece);
}

static void launch_products(pl_device *d, const trial *t) {
    const pl_cuda_queue *q = &d->queue;
    pl_cuda_product p = {.in = t->zeros,
                         .weights.data = t->zeros,
                         .outputs = PL_MATRIX_UNIT,
                         .depth = PL_MATRIX_UNIT,
                         .epilogue = PL_CUDA_STORE,
                         .out = t->out,
                         .out_stride = PL_MATRIX_UNIT};
    if (pl_cuda_try(d, PL_CUDA_BIT(PL_CUDA_STREAMED))) {
        for (p.rows = 8; p.rows <= PL_CUDA_STREAMED_ROWS; p.rows += 8) pl_cuda_stream_product(q, &p);
        pl_cuda_tried(d);
    }
    launch_coded_kernels(d, p);
    p.rows = TRIAL_ROWS;
    pl_cuda_finish_product(q, &p, t->zeros);
    if (!q->scratch.fp8.codes) return;
    pl_cuda_narrow(q, p.in, p.rows, p.depth, &q->scratch.fp8);
    for (p.epilogue = PL_CUDA_ACTIVATE; p.epilogue <= PL_CUDA_GATE; p.epilogue++)
        pl_cuda_activate_narrow(q, &p, t->zeros, &(pl_cuda_narrowing){.to = q->scratch.fp8});
}

static void launch_attention(const pl_cuda_queue *q, const trial *t, const pl_attention_shape *shape) {
    if (shape->heads == 0) return;
    pl_cuda_product p = {
        .rows = TRIAL_ROWS,
        .outputs = pl_qkv_width(shape),
        .epilogue = PL_CUDA_CACHE,
        .out = t->out,
        .out_stride = pl_query_width(shape),
        .cache = {.rows = t->batch.rows[PL_MAIN_POOL], .shape = *shape, .pages = t->kv.pages}};
    pl_cuda_finish_product(q, &p, t->zeros);
    p.cache.norm = (pl_head_norm){.gains = t->zeros, .size = 1, .epsilon = 1};
    pl_cuda_finish_product(q, &p, t->zeros);
    pl_cuda_attend(
        q, &t->batch,
        &(pl_attend_args){.shape = *shape, .query = t->zeros, .kv = t->kv, .scale = 1, .out = t->out},
        &(pl_cuda_narrowing){0});
}

static void launch_kernels(pl_device *d, const trial *t) {
    const pl_cuda_queue *q = &d->queue;
    const pl_batch *b = &t->batch;
    pl_matrix matrix = {
        .data = t->zeros, .dtype = q->shape.dtype, .rows = PL_MATRIX_UNIT, .cols = q->shape.hidden};
    pl_cuda_transfer_step(q, b, &(pl_cuda_transfer){0});
    pl_cuda_embed(q, b, &(pl_embed_args){.tokens = matrix, .page_tokens = t->page_tokens, .out = t->out});
    pl_cuda_angles(q, b,
                   &(pl_angles_args){.frequencies = t->zeros, .pairs = 1, .angles = t->out, .magnitude = 1});
    pl_cuda_norm(q, TRIAL_ROWS,
                 &(pl_reduce_norm_args){.delta = t->zeros,
                                        .residual = t->residual,
                                        .epsilon = 1,
                                        .norm = {.gain = t->zeros},
                                        .out = t->out},
                 &(pl_cuda_narrowing){0});
    pl_cuda_rescale(q, TRIAL_ROWS, &(pl_rescale_args){.in = t->zeros, .gain = t->zeros, .out = t->out},
                    &(pl_cuda_narrowing){0});
    pl_cuda_load_experts(d);
    pl_cuda_load_recurrence(d);
    launch_products(d, t);
    for (uint32_t i = 0; i < q->shape.attention_shapes; i++) launch_attention(q, t, &q->shape.attention[i]);
    pl_cuda_pick_samplers(q, b, t->zeros);
    pl_cuda_sample(q, b, t->zeros, t->page_tokens);
    if (q->shape.ranks > 1) {
        pl_cuda_bid(q, b, t->zeros, t->page_tokens, &(pl_cuda_bids){0}, q->scratch.bids);
        pl_cuda_award(q, b, &(pl_cuda_bids){0});
    }

    pl_cuda_targets targets = {
        .targets = b->targets, .count = 1, .tallies = q->scratch.tallies, .scores = b->scored};
    pl_cuda_pick_targets(q, &targets, &(pl_head_args){t->zeros, {matrix, NULL}, 0});
    pl_cuda_tally_tile(q, &targets, 0, 0);
    pl_cuda_report_scores(q, &targets);
    pl_cuda_check_launches(&d->failure);

    /* A strided copy, which the driver may do with a kernel of its own, and a conversion. */
    static const float corner[4] = {0};
    matrix.data = t->out;
    pl_cuda_op_place_matrix(d, &matrix,
                            &(pl_piece){.host_data = corner,
                                        .dtype = PL_F32,
                                        .row_stride = 2,
                                        .col_stride = 1,
                                        .rows = 2,
                                        .cols = 1,
                                        .row_step = 1});
}

static void run_plans(pl_device *d, const trial *t) {
    const pl_cuda_scratch *scratch = &d->queue.scratch;
    pl_cuda_operands operands = {.in = t->zeros,
                                 .weights = t->zeros,
                                 .out = t->out_bytes > scratch->work_bytes ? t->out : scratch->work,
                                 .workspace = scratch->blas,
                                 .in_scales = t->zeros,
                                 .weight_scales = t->zeros};
    pl_cuda_blas *b = &d->blas;
    for (const pl_cuda_gemm_plan *plan = b->plans; plan < b->plans + b->plan_count; plan++) {
        if (!pl_cuda_try(d, pl_cuda_users_of_blas(d, plan->gemm.kind >= PL_CUDA_GEMM_FP8_BY_ROW))) continue;
        for (b->algorithm = 0; b->algorithm < plan->offered && pl_cuda_healthy(d); b->algorithm++)
            pl_cuda_blas_run(b, plan, &operands, d->queue.stream, &d->failure);
        pl_cuda_tried(d);
    }
    b->algorithm = 0;
}

/* Small enough that any number of ranks' sum is exact in bfloat16. */
static uint8_t test_value(uint32_t rank, uint32_t index) {
    return (uint8_t)(pl_random_at(rank, index) % 4);
}

/* Checks the first row of an all-reduce. */
static bool test_sum(pl_device *d, const trial *t, uint32_t rows, void *host_row) {
    const pl_shape *s = &d->queue.shape;
    size_t row_bytes = values_bytes(s, 1, s->hidden);
    for (uint32_t i = 0; i < s->hidden; i++)
        pl_dtype_store(host_row, s->dtype, i, test_value(d->comm.rank, i));
    pl_cuda_op_upload(d, t->out, host_row, row_bytes);
    if (!pl_cuda_healthy(d) ||
        !pl_cuda_comm_all_reduce(&d->comm, t->out, t->out, (size_t)rows * s->hidden, s->dtype, &d->failure) ||
        !pl_cuda_fetch(d, host_row, t->out, row_bytes))
        return false;
    for (uint32_t i = 0; i < s->hidden; i++) {
        uint32_t sum = 0;
        for (uint32_t rank = 0; rank < s->ranks; rank++) sum += test_value(rank, i);
        if (pl_dtype_load(host_row, s->dtype, i) != (float)sum)
            return pl_cuda_comm_blame(&d->comm, "got a wrong sum in a test of their collectives",
                                      &d->failure);
    }
    return true;
}

static bool test_gather(pl_device *d, const trial *t) {
    const pl_cuda_comm *c = &d->comm;
    uint8_t parts[PL_MAX_RANKS][GATHERED_TEST_BYTES] = {0};
    size_t bytes = c->ranks * sizeof parts[0];
    for (uint32_t i = 0; i < GATHERED_TEST_BYTES; i++) parts[c->rank][i] = test_value(c->rank, i);
    pl_cuda_op_upload(d, t->out, parts, bytes);
    if (!pl_cuda_healthy(d) || !pl_cuda_comm_all_gather(c, t->out, sizeof parts[0], &d->failure) ||
        !pl_cuda_fetch(d, parts, t->out, bytes))
        return false;
    for (uint32_t rank = 0; rank < c->ranks; rank++) {
        for (uint32_t i = 0; i < GATHERED_TEST_BYTES; i++) {
            if (parts[rank][i] == test_value(rank, i)) continue;
            char what[128];
            snprintf(what, sizeof what,
                     "failed a test of their collectives: rank %u got wrong bytes from rank %u", c->rank,
                     rank);
            return pl_cuda_comm_blame(c, what, &d->failure);
        }
    }
    return true;
}

static bool run_collectives(pl_device *d, const trial *t) {
    const pl_shape *s = &d->queue.shape;
    const pl_cuda_scratch *scratch = &d->queue.scratch;
    const pl_cuda_comm *c = &d->comm;
    pl_status *st = &d->failure;
    void *host_row = malloc(values_bytes(s, 1, s->hidden));
    bool ok = host_row ? test_gather(d, t) : pl_fail_memory(st);
    for (uint32_t rows = 1; rows != 0 && ok; rows = pl_cuda_next_bucket(rows, s->max_rows))
        ok = test_sum(d, t, rows, host_row);
    free(host_row);
    /* The logits' layout fixes their size, so a step may also gather one between two of these. */
    for (uint32_t rows = 1; rows != 0 && ok; rows = pl_cuda_next_bucket(rows, s->max_spans))
        ok = pl_cuda_comm_all_gather(c, t->out, logits_bytes(s, rows), st) &&
             pl_cuda_comm_all_gather(c, scratch->bids, rows * sizeof *scratch->bids, st);
    for (uint32_t rows = 1; rows != 0 && ok; rows = pl_cuda_next_bucket(rows, scratch->score_rows))
        ok = pl_cuda_comm_all_reduce(c, scratch->target_logits, scratch->target_logits, rows, PL_F32, st) &&
             pl_cuda_comm_all_gather(c, scratch->tallies, rows * sizeof(pl_cuda_tally), st);
    return ok && pl_cuda_warm_reductions(d) &&
           pl_cuda_comm_broadcast(c, t->out, values_bytes(s, s->max_rows, s->hidden), st) &&
           pl_cuda_comm_drain(c, st);
}

bool pl_cuda_op_warm(pl_device *d, pl_status *st) {
    trial t;
    pl_arena count = {0};
    lay_out(d, &count, &t);
    pl_arena block = {.base = pl_cuda_op_allocate(d, count.used, st), .size = count.used};
    if (!block.base) return pl_while(st, "warming up");
    pl_cuda_op_fill(d, block.base, 0, block.size);
    if (!pl_cuda_op_finish(d, st)) return false;
    lay_out(d, &block, &t);
    pl_cuda_op_bind(d, t.scratch);

    upload_step(d, &t.batch);
    if (pl_cuda_healthy(d)) launch_kernels(d, &t);
    run_plans(d, &t);
    /* After a failure the block is left for `close`: freeing it would wait for a collective that is stuck. */
    if (!pl_cuda_op_finish(d, st)) return false;
    if ((d->comm.ranks > 1 && !run_collectives(d, &t)) || !pl_cuda_warm_squares(d))
        return pl_cuda_report(d, st);

    pl_arena_forget(block.base, block.size);
    d->choices.phase = PL_CUDA_WARM;
    return pl_cuda_release_block(d, st);
}
