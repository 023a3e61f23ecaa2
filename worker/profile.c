/* profile.c: times each kind of operation by running a made-up step with all the others left out. It goes
 * through every layer, so that weights come from memory and not from a cache, and is replayed from a graph
 * where a real step would be. */
#include "common/base/size.h"
#include "worker/forward.h"
#include "worker/worker.h"

/* Every rank writes the same step into the ring's slot. */
static void make_up_step(const pl_settings *s, const pl_profile_step *step, pl_batch *b) {
    uint32_t pages = (uint32_t)pl_ceil_div(step->context, PL_PAGE_TOKENS), rows = step->spans * step->rows;
    uint32_t first_position = step->context - step->rows;
    for (uint32_t pool = 0; pool < PL_STATE_POOL; pool++) {
        if (s->page_counts[pool] == 0) continue;
        for (uint32_t i = 0; i < step->spans * pages; i++) b->pages[pool][i] = i % s->page_counts[pool];
        for (uint32_t i = 0; i < rows; i++) {
            uint32_t position = first_position + i % step->rows;
            b->rows[pool][i] =
                (pl_row){.token = (int32_t)(i % s->model.vocab),
                         .position = position,
                         .page = b->pages[pool][i / step->rows * pages + position / PL_PAGE_TOKENS]};
        }
    }
    for (uint32_t i = 0; i < step->spans; i++) {
        b->spans[i] = (pl_span){.first_row = i * step->rows,
                                .row_count = step->rows,
                                .first_position = first_position,
                                .first_page = i * pages,
                                .state = {.from = i, .to = i}};
        b->samplers[i] = (pl_sampler){
            .row = (i + 1) * step->rows - 1, .span = i, .top_p = 1, .repetition_penalty = 1, .logprobs = -1};
    }
    b->header.count = (pl_batch_size){
        .rows = rows, .spans = step->spans, .pages = step->spans * pages, .samplers = step->spans};
    pl_batch_summarise(b);
}

/* Defines an operation that does nothing. */
#define SKIPPED(name, arguments)                                                                             \
    static void skip_##name(pl_device *d, const pl_batch *b, const arguments *a) {                           \
        (void)d, (void)b, (void)a;                                                                           \
    }
SKIPPED(embed, pl_embed_args)
SKIPPED(angles, pl_angles_args)
SKIPPED(reduce_norm, pl_reduce_norm_args)
SKIPPED(rescale, pl_rescale_args)
SKIPPED(qkv, pl_qkv_args)
SKIPPED(finish_qkv, pl_finish_qkv_args)
SKIPPED(attend, pl_attend_args)
SKIPPED(recur, pl_recur_args)
SKIPPED(expand, pl_expand_args)
SKIPPED(experts, pl_experts_args)

/* NOLINTNEXTLINE(readability-non-const-parameter): the real operation writes there */
static void skip_logits(pl_device *d, const pl_batch *b, const pl_head_args *a, float *logits) {
    (void)d, (void)b, (void)a, (void)logits;
}

static void skip_sample(pl_device *d, const pl_batch *b, const float *logits, const int32_t *page_tokens) {
    (void)d, (void)b, (void)logits, (void)page_tokens;
}

/* One operation makes several kinds of product, which are told apart by their inputs. */
static const pl_ops *real;
static const pl_layout *layout;
static pl_operation timed;

static void project_if_timed(pl_device *d, const pl_batch *b, const pl_project_args *a) {
    pl_operation kind = a->in == layout->mixed      ? PL_OUT_OPERATION
                        : a->in == layout->expanded ? PL_DOWN_OPERATION
                                                    : PL_PROJECT_OPERATION;
    if (kind == timed) real->project(d, b, a);
}

/* A table that skips all operations of a step but one kind. With PL_OPERATIONS it skips them all. */
static pl_ops only(pl_operation kept, const pl_layout *l) {
    pl_ops table = *real;
    if (kept != PL_EMBED_OPERATION) table.embed = skip_embed;
    if (kept != PL_EMBED_OPERATION) table.angles = skip_angles;
    if (kept != PL_NORM_OPERATION) table.reduce_norm = skip_reduce_norm;
    if (kept != PL_NORM_OPERATION) table.rescale = skip_rescale;
    if (kept != PL_QKV_OPERATION) table.qkv = skip_qkv;
    if (kept != PL_QKV_OPERATION) table.finish_qkv = skip_finish_qkv;
    if (kept != PL_ATTEND_OPERATION) table.attend = skip_attend;
    if (kept != PL_RECUR_OPERATION) table.recur = skip_recur;
    if (kept != PL_UP_OPERATION) table.expand = skip_expand;
    if (kept != PL_EXPERTS_OPERATION) table.experts = skip_experts;
    if (kept != PL_LOGITS_OPERATION) table.logits = skip_logits;
    if (kept != PL_SAMPLE_OPERATION) table.sample = skip_sample;
    table.project = project_if_timed;
    layout = l;
    timed = kept;
    return table;
}

static bool time_steps(pl_worker *w, const pl_batch *b, uint32_t steps, double *seconds) {
    int64_t start_ns = pl_now_ns();
    for (uint32_t i = 0; i < steps; i++) pl_forward(w, b);
    bool finished = pl_worker_finish(w);
    *seconds = pl_seconds_since(start_ns) / steps;
    return finished;
}

/* The best of a few rounds. */
static bool time_only(pl_worker *w, const pl_batch *b, pl_operation kept, double *seconds) {
    enum { ROUNDS = 3 };
    uint32_t steps = w->layout.shape.device == PL_CPU ? 1 : 4; /* hides the cost of starting and waiting */
    const pl_ops table = only(kept, &w->layout);
    w->op = &table;
    bool ok = pl_forward_record(w);
    for (int round = 0; ok && round < ROUNDS; round++) {
        double taken = 0;
        ok = time_steps(w, b, steps, &taken);
        *seconds = round == 0 ? taken : PL_MIN(*seconds, taken);
    }
    w->op = real;
    return ok;
}

bool pl_worker_profile(pl_worker *w, const pl_profile_step *step, double seconds[PL_OPERATIONS]) {
    pl_batch *b = &w->slots[0].batch;
    make_up_step(&w->assignment.settings, step, b);
    real = w->op;
    double empty = 0;
    /* The whole step goes first, to leave real activations for the experts' routing. */
    if (!time_steps(w, b, 1, &empty) || !time_only(w, b, PL_OPERATIONS, &empty)) return false;
    for (pl_operation operation = 0; operation < PL_OPERATIONS; operation++) {
        if (!time_only(w, b, operation, &seconds[operation])) return false;
        seconds[operation] = PL_MAX(seconds[operation] - empty, 0.0);
    }
    return pl_forward_record(w);
}
