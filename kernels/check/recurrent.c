/* recurrent.c: the gated delta rule and Mamba 2. A slot's layout is the back end's own, so a state is judged
 * by the outputs of the spans that go on from it. Each check runs on every recurrent shape of its rig,
 * whose steps must have room for 80 rows and 6 spans. */
#include <math.h>

#include "common/base/size.h"
#include "kernels/check/checks.h"
#include "kernels/check/recurrent_reference.h"

enum { SLOTS = 8, MOST_SPANS = 6, START = SLOTS /* in place of a slot, for a sequence's first span */ };
enum { QUERIES, KEYS, VALUES, GATES, STEPS, STRENGTHS, INPUTS };

typedef enum {
    PLAIN,
    REPEATED, /* one key throughout, written at full strength and never forgotten */
    LASTING,  /* hardly any decay */
    ABRUPT,   /* some tokens erase everything */
    FAINT,    /* the norms' epsilons count */
    LOUD,     /* states outgrow float16 */
} input_temper;

typedef struct {
    uint32_t rows; /* 0 ends a step */
    uint32_t from, to, saved, saved_rows;
    input_temper temper;
} span_plan;

typedef struct {
    span_plan spans[MOST_SPANS];
} step_plan;

typedef struct {
    rig *rig;
    pl_recur_args args, on_host;
    pl_columns *columns[INPUTS];
    uint32_t widths[INPUTS];
    float *inputs[INPUTS]; /* [max_rows, their stride], with NaN between the rows */
    ref_memory memories[SLOTS + 1];
    estimate *room, *wanted;
} layer;

static float *draw_vector(rig *r, const float **on_device, size_t count, double deviation) {
    float *values = rig_normal(r, count, deviation, PL_F32);
    *on_device = rig_copy(r, values, count, sizeof *values);
    return values;
}

/* Neighbouring heads forget over a few tokens, over hundreds, and at once. */
static void draw_weights(layer *l) {
    static const float speeds[] = {0.2F, 0.004F, 9};
    rig *r = l->rig;
    pl_recur_args *a = &l->args, *host = &l->on_host;
    const pl_recurrent_shape *s = &a->shape;
    bool delta = s->rule == PL_DELTA_RULE;
    host->taps = draw_vector(r, &a->taps, (size_t)pl_channels(s) * PL_CONVOLUTION_TAPS, 0.5);
    host->step_biases = draw_vector(r, &a->step_biases, s->heads, 0.7);
    host->gains = draw_vector(r, &a->gains, delta ? s->value_size : pl_recurrent_width(s), 1);
    if (!delta) host->tap_biases = draw_vector(r, &a->tap_biases, pl_channels(s), 0.3);
    if (!delta) host->skips = draw_vector(r, &a->skips, s->heads, 2);
    float *rates = rig_normal(r, s->heads, 0.2, PL_F32);
    for (uint32_t head = 0; head < s->heads; head++) {
        rates[head] += logf(speeds[head % PL_COUNT(speeds)]);
        if (!a->logarithmic_rates) rates[head] = -expf(rates[head]);
    }
    host->rates = rates;
    a->rates = rig_copy(r, rates, s->heads, sizeof *rates);
}

/* Its slots hold NaN, and no two of its inputs have the same stride. */
static layer *make_layer(rig *r, const pl_recurrent_shape *s) {
    layer *l = rig_host(r, 1, sizeof *l);
    pl_recur_args *a = &l->args;
    uint32_t keys = s->groups * s->key_size, width = pl_recurrent_width(s);
    *l = (layer){.rig = r,
                 .args = {.shape = *s, .logarithmic_rates = rig_below(r, 2), .epsilon = 1e-5F},
                 .columns = {&a->queries, &a->keys, &a->values, &a->gates, &a->steps, &a->strengths},
                 .widths = {keys, keys, width, width, s->heads, s->heads},
                 .room = rig_host(r, pl_channels(s), sizeof(estimate)),
                 .wanted = rig_host(r, (size_t)r->shape.max_rows * width, sizeof(estimate))};
    l->on_host = *a;
    draw_weights(l);
    for (uint32_t i = 0; i < INPUTS; i++) {
        uint32_t stride = (uint32_t)pl_round_up(l->widths[i], PL_MATRIX_UNIT) + i * PL_MATRIX_UNIT;
        *l->columns[i] = (pl_columns){.data = rig_take_rows(r, stride), .stride = stride};
        l->inputs[i] = rig_host(r, (size_t)r->shape.max_rows * stride, sizeof(float));
        for (size_t n = 0; n < (size_t)r->shape.max_rows * stride; n++) l->inputs[i][n] = NAN;
    }
    if (s->rule != PL_DELTA_RULE) a->strengths.data = NULL;
    a->states =
        (pl_kv){.pages = rig_take(r, SLOTS, pl_state_bytes(s)), .page_count = SLOTS, .pool = PL_STATE_POOL};
    a->out = rig_take_rows(r, width);
    for (size_t i = 0; i < PL_COUNT(l->memories); i++) l->memories[i] = ref_new_memory(r, s);
    return l;
}

static float *input_row(const layer *l, uint32_t input, size_t row) {
    return l->inputs[input] + row * l->columns[input]->stride;
}

static double tempered(rig *r, input_temper temper, uint32_t input, double drawn) {
    if (input == GATES) return drawn;
    if (input == STRENGTHS) return temper == REPEATED ? drawn + 9 : 2 * drawn;
    if (input != STEPS) return temper == FAINT ? drawn / 2048 : temper == LOUD ? drawn * 4096 : drawn;
    if (temper == ABRUPT && rig_below(r, 8) == 0) return 900;
    return temper == LASTING || temper == REPEATED ? drawn - 7 : drawn;
}

static void draw_inputs(layer *l, size_t first_row, const span_plan *span) {
    rig *r = l->rig;
    for (uint32_t i = 0; i < INPUTS; i++) {
        size_t width = l->widths[i];
        const float *drawn = rig_normal(r, span->rows * width, 1, PL_F32);
        bool repeats = span->temper == REPEATED && i <= KEYS;
        for (size_t row = 0; row < span->rows; row++)
            for (size_t n = 0; n < width; n++)
                input_row(l, i, first_row + row)[n] = ref_round(
                    tempered(r, span->temper, i, drawn[repeats ? n : row * width + n]), r->activation);
    }
}

/* A sequence's first span names a slot that it must not read. */
static void add_span(rig *r, const span_plan *span, uint32_t position) {
    rig_add_span(r, position, span->rows, NULL);
    r->host.spans[r->host.header.count.spans - 1].state =
        (pl_span_state){.from = span->from == START ? span->to : span->from,
                        .to = span->to,
                        .saved = span->saved,
                        .saved_rows = span->saved_rows};
}

static void send_inputs(const layer *l) {
    rig *r = l->rig;
    for (uint32_t i = 0; i < INPUTS; i++)
        if (l->columns[i]->data)
            rig_set_rows(r, (void *)l->columns[i]->data, l->inputs[i], r->host.header.count.rows,
                         l->columns[i]->stride);
    rig_set_rows(r, l->args.out, NULL, 0, pl_recurrent_width(&l->args.shape));
}

static void follow_span(layer *l, size_t first_row, const span_plan *span) {
    const pl_recurrent_shape *s = &l->args.shape;
    ref_memory *m = &l->memories[span->to];
    ref_copy_memory(m, &l->memories[span->from], s);
    m->rounded |= l->rig->shape.device == PL_CUDA && span->rows > 1;
    for (size_t row = first_row; row < first_row + span->rows; row++) {
        const ref_token token = {.queries = input_row(l, QUERIES, row),
                                 .keys = input_row(l, KEYS, row),
                                 .values = input_row(l, VALUES, row),
                                 .gates = input_row(l, GATES, row),
                                 .steps = input_row(l, STEPS, row),
                                 .strengths = input_row(l, STRENGTHS, row)};
        ref_recur(&l->on_host, m, &token, l->room, l->wanted + row * pl_recurrent_width(s));
        if (row + 1 - first_row == span->saved_rows) ref_copy_memory(&l->memories[span->saved], m, s);
    }
}

/* Builds the step, and works out what it should give. Returns a bit for each slot that it writes. */
static unsigned prepare_step(layer *l, const step_plan *step) {
    rig *r = l->rig;
    unsigned written = 0;
    rig_new_step(r);
    for (const span_plan *span = step->spans; span < step->spans + MOST_SPANS && span->rows; span++) {
        size_t first_row = r->host.header.count.rows;
        add_span(r, span, l->memories[span->from].position);
        draw_inputs(l, first_row, span);
        follow_span(l, first_row, span);
        written |= 1U << span->to | (span->saved_rows ? 1U << span->saved : 0);
    }
    send_inputs(l);
    return written;
}

static char *download_slots(const layer *l) {
    return rig_download(l->rig, l->args.states.pages, SLOTS, pl_state_bytes(&l->args.shape));
}

static void expect_step(layer *l, const char *slots_before, unsigned written) {
    rig *r = l->rig;
    const pl_recurrent_shape *s = &l->args.shape;
    size_t rows = r->host.header.count.rows, width = pl_recurrent_width(s), bytes = pl_state_bytes(s);
    for (size_t i = 0; i < rows * width; i++) l->wanted[i] = ref_stored(l->wanted[i], r->activation);
    rig_expect(r, s->rule == PL_DELTA_RULE ? "the delta rule's out" : "Mamba's out",
               rig_read(r, l->args.out, r->activation, rows * width), l->wanted, rows, width);
    const char *slots = download_slots(l);
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (!(written & 1U << slot))
            rig_expect_bytes(r, "a slot that no span writes", slots + slot * bytes,
                             slots_before + slot * bytes, bytes);
}

static void check_step(layer *l, const step_plan *step) {
    const char *slots = download_slots(l);
    unsigned written = prepare_step(l, step);
    op->recur(l->rig->device, rig_send_step(l->rig), &l->args);
    expect_step(l, slots, written);
}

static void check_steps(rig *r, const step_plan *steps, size_t count) {
    for (uint32_t i = 0; i < r->shape.recurrent_shapes; i++) {
        layer *l = make_layer(r, &r->shape.recurrent[i]);
        for (size_t n = 0; n < count; n++) check_step(l, &steps[n]);
    }
}

#define SPAN(count, source, ...) {.rows = (count), .from = (source), .to = __VA_ARGS__}
#define SAVES(count, slot) .saved_rows = (count), .saved = (slot)

/* Each slot that a step writes is read by a later one. */
void recurrences_follow_their_definition(rig *r) {
    static const step_plan steps[] = {
        {{SPAN(1, START, 0), SPAN(1, START, 1, SAVES(1, 2)), SPAN(2, START, 3),
          SPAN(71, START, 4, SAVES(35, 5))}},
        {{SPAN(1, 0, 0), SPAN(1, 2, 6), SPAN(1, 4, 4), SPAN(2, 1, 1, SAVES(1, 7)), SPAN(3, 3, 3),
          SPAN(5, 5, 5)}},
        {{SPAN(1, 0, 0), SPAN(1, 1, 1), SPAN(1, 3, 3), SPAN(1, 5, 5), SPAN(1, 6, 6), SPAN(1, 7, 7)}},
        {{SPAN(1, START, 1), SPAN(2, 2, 3, SAVES(2, 7)), SPAN(4, START, 5), SPAN(35, 4, 4, SAVES(2, 6))}},
        {{SPAN(1, 1, 1), SPAN(1, 3, 3), SPAN(1, 4, 4), SPAN(1, 5, 5), SPAN(1, 6, 6), SPAN(1, 7, 7)}},
    };
    check_steps(r, steps, PL_COUNT(steps));
}

void recurrences_take_extreme_inputs(rig *r) {
    static const step_plan steps[] = {
        {{SPAN(1, START, 0, .temper = FAINT), SPAN(1, START, 1, .temper = LOUD),
          SPAN(70, START, 2, .temper = REPEATED), SPAN(6, START, 3, .temper = FAINT)}},
        {{SPAN(1, 2, 2), SPAN(1, 0, 0, .temper = FAINT), SPAN(36, 1, 1, .temper = LOUD),
          SPAN(40, 3, 3, .temper = ABRUPT)}},
        {{SPAN(1, 3, 3, .temper = ABRUPT), SPAN(1, 1, 4), SPAN(40, 1, 5), SPAN(34, 2, 2, .temper = LASTING)}},
    };
    check_steps(r, steps, PL_COUNT(steps));
}

/* A span goes on in place, or from a slot that others may read too. The last slot holds that shared state. */
static step_plan draw_step(const layer *l) {
    rig *r = l->rig;
    step_plan step = {0};
    const uint32_t *slots = rig_shuffled(r, SLOTS);
    uint32_t count = 1 + rig_below(r, MOST_SPANS), singles = rig_below(r, count + 1), taken = count;
    for (uint32_t i = 0, left = r->shape.max_rows; i < count; left -= step.spans[i++].rows) {
        uint32_t most = left - 2 * (count - 1 - i);
        span_plan *span = &step.spans[i];
        *span = (span_plan){.rows = i < singles ? 1 : 2 + rig_below(r, most - 1),
                            .from = rig_below(r, 3) ? slots[i] : slots[SLOTS - 1],
                            .to = slots[i],
                            .temper = rig_below(r, 2) ? PLAIN : LASTING};
        if (l->memories[span->from].position == 0 || rig_below(r, 8) == 0) span->from = START;
        if (taken == SLOTS - 1 || rig_below(r, 2)) continue;
        span->saved = slots[taken++];
        span->saved_rows = 1 + rig_below(r, span->rows);
    }
    return step;
}

void recurrences_take_any_steps(rig *r) {
    for (uint32_t i = 0; i < r->shape.recurrent_shapes; i++) {
        layer *l = make_layer(r, &r->shape.recurrent[i]);
        for (uint32_t n = 0; n < (r->setting->thorough ? 12 : 4); n++) {
            const step_plan step = draw_step(l);
            check_step(l, &step);
        }
    }
}

static void ask_for_recurrence(void *context) {
    const layer *l = context;
    op->recur(l->rig->device, &l->rig->batch, &l->args);
}

/* There is no graph of five rows. The span that pads the step has nothing but zeros for its slots. */
void padding_rows_touch_no_state(rig *r) {
    static const step_plan prompt = {{SPAN(3, START, 0)}};
    static const step_plan forks = {
        {SPAN(1, 0, 1), SPAN(1, 0, 2), SPAN(1, 0, 3), SPAN(1, 0, 4), SPAN(1, START, 5)}};
    for (uint32_t i = 0; i < r->shape.recurrent_shapes; i++) {
        layer *l = make_layer(r, &r->shape.recurrent[i]);
        pl_status st = {0};
        rig_must(r, op->record(r->device, &r->batch, RIG_MAX_CONTEXT, ask_for_recurrence, l, &st), &st);
        /* Recording belongs to the start, and these graphs are not the size of their stand-ins. */
        rig_must(r, op->free_bytes(r->device, &r->free_bytes_at_start, &st), &st);
        check_step(l, &prompt);
        const char *slots = download_slots(l);
        unsigned written = prepare_step(l, &forks);
        for (uint32_t span = 0; span < r->host.header.count.spans; span++) rig_add_sampler(r, span);
        const pl_batch *b = rig_send_step(r);
        op->transfer(r->device, b, &r->host, PL_BATCH_INPUTS);
        rig_require(r, op->replay(r->device, b));
        expect_step(l, slots, written);
    }
}

/* Runs the tokens from `position` as the step's last span, beside a sequence that starts anew each time. */
static const float *run_cut(layer *l, float *const tokens[INPUTS], const span_plan *span, uint32_t position) {
    static const span_plan companion = SPAN(1, START, SLOTS - 1);
    rig *r = l->rig;
    size_t first_row = span->rows < r->shape.max_rows && rig_below(r, 2);
    rig_new_step(r);
    if (first_row) add_span(r, &companion, 0);
    add_span(r, span, position);
    for (uint32_t i = 0; i < INPUTS; i++) {
        size_t stride = l->columns[i]->stride;
        memcpy(input_row(l, i, first_row), tokens[i] + position * stride,
               span->rows * stride * sizeof(float));
    }
    send_inputs(l);
    op->recur(r->device, rig_send_step(r), &l->args);
    size_t width = pl_recurrent_width(&l->args.shape);
    return rig_read(r, l->args.out, r->activation, (first_row + span->rows) * width) + first_row * width;
}

/* The sequence goes on from a span's end or from what the span saved, in place or in another slot. */
static void expect_same_in_cuts(layer *l, float *const tokens[INPUTS], const float *whole, uint32_t longest) {
    rig *r = l->rig;
    size_t width = pl_recurrent_width(&l->args.shape);
    for (uint32_t position = 0, slot = 0; position < r->shape.max_rows;) {
        span_plan span = {.rows = 1 + rig_below(r, PL_MIN(longest, r->shape.max_rows - position)),
                          .from = slot,
                          .to = (slot + rig_below(r, 2)) % 3,
                          .saved = (slot + 2) % 3};
        span.saved_rows = rig_below(r, 2) * (1 + rig_below(r, span.rows));
        rig_expect_same(r, "a cut's out", run_cut(l, tokens, &span, position), whole + position * width,
                        span.rows, width);
        bool rewinds = span.saved_rows > 0 && rig_below(r, 2);
        slot = rewinds ? span.saved : span.to;
        position += rewinds ? span.saved_rows : span.rows;
    }
}

void recurrences_keep_their_bits_in_any_cuts(rig *r) {
    static const uint32_t longest_cuts[] = {1, 5, 70};
    for (uint32_t i = 0; i < r->shape.recurrent_shapes; i++) {
        layer *l = make_layer(r, &r->shape.recurrent[i]);
        const span_plan all = SPAN(r->shape.max_rows, START, 0);
        draw_inputs(l, 0, &all);
        float *tokens[INPUTS];
        for (uint32_t n = 0; n < INPUTS; n++) {
            size_t bytes = (size_t)all.rows * l->columns[n]->stride * sizeof(float);
            tokens[n] = memcpy(rig_host(r, bytes, 1), l->inputs[n], bytes);
        }
        const float *whole = run_cut(l, tokens, &all, 0);
        for (size_t n = 0; n < PL_COUNT(longest_cuts); n++)
            expect_same_in_cuts(l, tokens, whole, longest_cuts[n]);
    }
}
