/* profile.c: times each kind of operation by running a made-up step with all the others left out. It goes
 * through every layer, so that weights come from memory and not from a cache, and is replayed from a graph
 * where a real step would be. */
#include "common/base/size.h"
#include "worker/worker.h"

static const pl_ops *const op = &pl_backend;

/* Every rank writes the same step into the ring's slot. */
static void make_up_step(const pl_settings *s, const pl_trial_step *step, pl_batch *b) {
    uint32_t pages = (uint32_t)pl_ceil_div(step->context, PL_PAGE_TOKENS), rows = step->spans * step->rows;
    uint32_t first_position = step->context - step->rows;
    for (uint32_t i = 0; i < step->spans * pages; i++) {
        b->pages[i] = i % s->page_count;
        if (b->window_pages) b->window_pages[i] = i % s->window_page_count;
    }
    for (uint32_t i = 0; i < rows; i++) {
        uint32_t position = first_position + i % step->rows,
                 page = i / step->rows * pages + position / PL_PAGE_TOKENS;
        b->rows[i] = (pl_row){(int32_t)(i % s->model.vocab), position, b->pages[page], 0};
        if (b->window_pages)
            b->window_rows[i] = (pl_row){b->rows[i].token, position, b->window_pages[page], 0};
    }
    for (uint32_t i = 0; i < step->spans; i++) {
        b->spans[i] = (pl_span){i * step->rows, step->rows, first_position, i * pages};
        b->samplers[i] = (pl_sampler){.span = i, .top_p = 1, .repetition_penalty = 1, .logprobs = -1};
    }
    b->header.count = (pl_batch_size){rows, step->spans, step->spans * pages, step->spans, 0, 0};
    pl_batch_summarise(b);
}

static bool time_steps(pl_worker *w, const pl_batch *b, uint32_t steps, double *seconds) {
    int64_t start_ns = pl_now_ns();
    for (uint32_t i = 0; i < steps; i++) pl_forward(w, b);
    bool finished = op->finish(w->device, &w->status);
    *seconds = pl_seconds_since(start_ns) / steps;
    return finished;
}

static bool time_without(pl_worker *w, const pl_batch *b, uint32_t left_out, double *seconds) {
    enum { ROUNDS = 3 };
    uint32_t steps = w->layout.shape.device == PL_CPU ? 1 : 4; /* hides the cost of starting and waiting */
    w->left_out = left_out;
    if (!pl_forward_record(w)) return false;
    for (int round = 0; round < ROUNDS; round++) {
        double taken = 0;
        if (!time_steps(w, b, steps, &taken)) return false;
        *seconds = round == 0 ? taken : PL_MIN(*seconds, taken);
    }
    return true;
}

bool pl_worker_profile(pl_worker *w, const pl_trial_step *step, double seconds[PL_OPERATIONS]) {
    pl_batch *b = &w->slots[0].batch;
    make_up_step(&w->assignment.settings, step, b);
    double empty = 0;
    /* The whole step goes first, to leave real activations for the experts' routing. */
    if (!time_steps(w, b, 1, &empty) || !time_without(w, b, UINT32_MAX, &empty)) return false;
    for (pl_operation operation = 0; operation < PL_OPERATIONS; operation++) {
        if (!time_without(w, b, ~(1U << operation), &seconds[operation])) return false;
        seconds[operation] = PL_MAX(seconds[operation] - empty, 0.0);
    }
    w->left_out = 0;
    return pl_forward_record(w);
}
