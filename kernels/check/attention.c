/* attention.c: the KV cache. Its order is private, so qkv writes it and attend reads it, while the check
 * keeps what it should hold. Every slot that no row has written is NaN. */
#include <math.h>
#include <sys/mman.h>

#include "common/base/size.h"
#include "kernels/check/checks.h"

typedef struct {
    uint32_t cached;
    uint32_t *pages;
    estimate *keys, *values; /* [tokens, kv_heads, their stride] */
} sequence;

typedef struct {
    sequence *sequence;
    uint32_t rows;
} chunk;

typedef struct {
    /* Keys and values are the cache's codes times a power of two, and reach the largest code in every head.
     * Every type holds those exactly, so attention can be judged apart from the cache's rounding. */
    bool exact;
    /* With `exact`, they fall between the codes. The scales are powers of two, so the rounding is known. */
    bool between_codes;
    float *calibrated; /* [2, kv_heads] when they do, in PL_E4M3 */
    float key_gain;    /* is in the keys' weights, and the queries make up for it */
    float *weights, *bias;
    uint32_t *picks; /* when exact: each output's only column */
    pl_qkv_args qkv;
    void *in, *out;
    float *angles;
    uint32_t window;
    float cap;
    const float *gains; /* of the heads' norms, or NULL */
    bool apart;         /* Q, K and V are products of their own */
    bool has_sinks, has_gates;
} layer;

static size_t keys_width(const rig *r) {
    return (size_t)r->attention.kv_heads * r->attention.head_stride;
}

static size_t values_width(const rig *r) {
    return (size_t)r->attention.kv_heads * pl_value_stride(&r->attention);
}

static void invent_exact_weights(rig *r, layer *l, float value_gain) {
    const pl_shape *s = &r->shape;
    l->weights = rig_host(r, pl_qkv_width(&r->attention), s->hidden * sizeof(float));
    l->picks = rig_host(r, pl_qkv_width(&r->attention), sizeof *l->picks);
    for (uint32_t i = 0; i < pl_qkv_width(&r->attention); i++) {
        const pl_head_element at = pl_head_element_at(&r->attention, i);
        uint32_t head = at.head;
        l->picks[i] =
            at.element == (5 * head + 3) % pl_value_stride(&r->attention) ? 0 : rig_below(r, s->hidden);
        float gain = head < pl_first_value_head(&r->attention) ? l->key_gain : value_gain;
        l->weights[(size_t)i * s->hidden + l->picks[i]] =
            (rig_below(r, 2) ? gain : -gain) / (float)(1 + head % 2);
    }
}

/* The gains are powers of two, and only an exact layer has any but 1. */
static layer make_gained_layer(rig *r, bool exact, pl_kv kv, float key_gain, float value_gain) {
    const pl_shape *s = &r->shape;
    layer l = {.exact = exact,
               .key_gain = key_gain,
               .in = rig_take_rows(r, s->hidden),
               .out = rig_take_rows(r, pl_attended_width(&r->attention))};
    if (exact) {
        invent_exact_weights(r, &l, value_gain);
    } else {
        l.weights =
            rig_normal(r, (size_t)pl_qkv_width(&r->attention) * s->hidden, 1 / sqrt(s->hidden), s->dtype);
        l.bias = rig_normal(r, pl_qkv_width(&r->attention), 0.5, PL_F32);
    }
    uint32_t pairs = exact ? 0 : r->attention.head_stride / 2 - (r->mlp.gated ? 0 : 3);
    l.angles = rig_take(r, (size_t)s->max_rows * pairs, 2 * sizeof(float));
    l.qkv = (pl_qkv_args){.shape = r->attention,
                          .in = l.in,
                          .weights = rig_linear(r, l.weights, l.bias, pl_qkv_width(&r->attention), s->hidden),
                          .angles = l.angles,
                          .pairs = pairs,
                          .kv = kv,
                          .query = rig_take_rows(r, pl_query_width(&r->attention))};
    return l;
}

static layer make_layer(rig *r, bool exact, pl_kv kv) {
    return make_gained_layer(r, exact, kv, 1, 1);
}

static sequence make_sequence(rig *r, uint32_t tokens) {
    return (sequence){.pages = rig_host(r, pl_ceil_div(tokens, PL_PAGE_TOKENS), sizeof(uint32_t)),
                      .keys = rig_host(r, tokens * keys_width(r), sizeof(estimate)),
                      .values = rig_host(r, tokens * values_width(r), sizeof(estimate))};
}

/* Deals out shuffled pages, and leaves a few unused. */
static pl_kv make_sequences(rig *r, sequence *sequences, const uint32_t *lengths, size_t count) {
    uint32_t pages = 2;
    for (size_t i = 0; i < count; i++) pages += (uint32_t)pl_ceil_div(lengths[i], PL_PAGE_TOKENS);
    uint32_t *deck = rig_shuffled(r, pages);
    for (size_t i = 0; i < count; i++) {
        sequences[i] = make_sequence(r, lengths[i]);
        for (size_t j = 0; j < pl_ceil_div(lengths[i], PL_PAGE_TOKENS); j++) sequences[i].pages[j] = *deck++;
    }
    return rig_kv(r, pages);
}

static float largest_code(const rig *r) {
    return r->shape.kv_dtype == PL_E4M3 ? 448 : INT8_MAX;
}

/* With five bits after the leading one, a quarter of the numbers between E4M3's codes are ties. */
static float invent_code(rig *r, const layer *l) {
    float sign = rig_below(r, 2) ? 1 : -1;
    if (r->shape.kv_dtype != PL_E4M3)
        return sign * (l->between_codes ? (float)rig_below(r, 2 * INT8_MAX) / 2 : (float)rig_below(r, 128));
    unsigned code = rig_below(r, 4) ? 100 + rig_below(r, 26) : rig_below(r, 126);
    double part = l->between_codes ? rig_below(r, 4) / 4.0 : 0;
    return sign * (float)(ref_e4m3(code) + part * (ref_e4m3(code + 1) - ref_e4m3(code)));
}

static float *invent_inputs(rig *r, const layer *l, size_t rows) {
    size_t hidden = r->shape.hidden;
    if (!l->exact) return rig_normal(r, rows * hidden, 1, r->working);
    float *in = rig_host(r, rows * hidden, sizeof *in);
    for (size_t row = 0; row < rows; row++) {
        float step = (rig_below(r, 3) ? 0x1p-6F : 0x1p-7F) * (r->shape.kv_dtype == PL_E4M3 ? 0.25F : 1);
        in[row * hidden] = (rig_below(r, 2) ? step : -step) * largest_code(r);
        for (size_t i = 1; i < hidden; i++) in[row * hidden + i] = invent_code(r, l) * step;
    }
    return in;
}

/* `index` counts the keys' heads and then the values'. */
static void round_to_codes(const rig *r, const layer *l, estimate *head, size_t size, size_t index) {
    double largest = 0, calibrated = l->calibrated ? l->calibrated[index] : 0;
    for (size_t i = 0; i < size; i++) largest = fmax(largest, fabs(head[i].value));
    bool suits = calibrated > 0 && largest / calibrated <= 448 && largest / calibrated >= ref_e4m3(8);
    double scale = suits ? calibrated : largest / largest_code(r);
    for (estimate *e = head; e < head + size; e++)
        e->value = scale * (r->shape.kv_dtype == PL_E4M3 ? ref_nearest_e4m3 : nearbyint)(e->value / scale);
}

/* The outputs of one row, with the bias. */
static void multiply_row(const rig *r, const layer *l, estimate *outputs, const float *in) {
    size_t hidden = r->shape.hidden;
    for (size_t i = 0; i < pl_qkv_width(&r->attention); i++) {
        const float *weights = l->weights + i * hidden;
        outputs[i] = l->exact ? (estimate){(double)in[l->picks[i]] * weights[l->picks[i]], 0}
                              : ref_add(ref_stored(ref_dot(in, weights, hidden), r->activation),
                                        (estimate){l->bias[i], 0});
        if (l->qkv.norm.across.heads > 0) outputs[i] = ref_stored(outputs[i], r->activation);
    }
}

/* In a check of norms across heads, the ranks have the same weights, and each has inputs and a bias of its
 * own size. The last of three or more has no heads, and each odd one has only copies of KV heads. The
 * first copy is larger than its original, so that counting it too would show even through an 8-bit cache. */
static float size_of_rank(uint32_t rank) {
    return (float)(1U << rank % 3) / 4;
}

static uint32_t ranks_with_heads(const rig *r) {
    return r->shape.ranks - (r->shape.ranks > 2);
}

/* All ranks' sum of squares, as a multiple of this one's. */
static double squares_of_all_ranks(const rig *r, bool of_keys) {
    double sum = 0;
    for (uint32_t rank = 0; rank < ranks_with_heads(r); rank += 1 + of_keys)
        sum += pow(size_of_rank(rank) / size_of_rank(r->rank), 2);
    return sum;
}

static void normalise_heads(const rig *r, const layer *l, estimate *heads, size_t count, bool are_keys) {
    const pl_head_norm *norm = &l->qkv.norm;
    size_t stride = r->attention.head_stride;
    uint32_t across = are_keys ? norm->across.kv_heads : norm->across.heads;
    if (across > 0) {
        ref_rms_norm(heads, count * stride, across * norm->size / squares_of_all_ranks(r, are_keys),
                     norm->epsilon, l->gains + (are_keys ? pl_query_width(&r->attention) : 0));
        return;
    }
    for (size_t h = 0; h < count; h++)
        ref_rms_norm(heads + h * stride, stride, norm->size, norm->epsilon, l->gains + are_keys * stride);
}

static void find_queries(const rig *r, const layer *l, estimate *queries, const float *angles,
                         uint32_t position) {
    const pl_attention_shape *s = &r->attention;
    const pl_query_growth *growth = &l->qkv.growth;
    if (l->exact) return;
    if (l->gains) normalise_heads(r, l, queries, s->heads, false);
    for (size_t h = 0; h < s->heads; h++) ref_rotate(queries + h * s->head_stride, angles, l->qkv.pairs);
    double factor = growth->period ? 1 + growth->rate * log1p(floor((double)position / growth->period)) : 1;
    for (estimate *e = queries; e < queries + pl_query_width(s); e++)
        *e = ref_stored(growth->period ? ref_multiply(*e, (estimate){factor, 0x1p-22 * factor}) : *e,
                        r->activation);
}

static void round_to_cache(const rig *r, const layer *l, estimate *head, size_t size, size_t index) {
    pl_dtype dtype = r->shape.kv_dtype;
    if (l->between_codes) round_to_codes(r, l, head, size, index);
    if (l->exact) return;
    if (pl_is_8_bit(dtype)) ref_quantise(head, size, dtype);
    for (size_t i = 0; i < size; i++) head[i] = ref_stored(head[i], pl_is_8_bit(dtype) ? r->working : dtype);
}

static void find_keys(const rig *r, const layer *l, estimate *keys, const float *angles) {
    size_t size = r->attention.head_stride;
    if (l->gains) normalise_heads(r, l, keys, r->attention.kv_heads, true);
    for (size_t h = 0; h < r->attention.kv_heads; h++) {
        ref_rotate(keys + h * size, angles, l->qkv.pairs);
        round_to_cache(r, l, keys + h * size, size, h);
    }
}

/* `outputs` are the product's, from its first key on. */
static void find_values(const rig *r, const layer *l, estimate *values, const estimate *outputs) {
    const pl_attention_shape *s = &r->attention;
    size_t size = pl_value_stride(s), pairs = l->qkv.pairs;
    memcpy(values, outputs + (s->keys_are_values ? 0 : keys_width(r)), values_width(r) * sizeof *values);
    for (size_t h = 0; h < s->kv_heads; h++) {
        estimate *head = values + h * size;
        for (size_t i = 0; s->keys_are_values && i < 2 * pairs; i++)
            head[i / 2 + i % 2 * pairs] = outputs[h * size + i];
        if (l->qkv.norm.of_values) ref_rms_norm(head, size, l->qkv.norm.size, l->qkv.norm.epsilon, NULL);
        round_to_cache(r, l, head, size, s->kv_heads + h);
    }
}

/* One call, or one for each of Q, K and V. */
static void ask_for_qkv(rig *r, const layer *l, const pl_batch *b) {
    const pl_attention_shape *s = &r->attention;
    const uint32_t first_heads[] = {0, s->heads, pl_first_value_head(s)};
    uint32_t parts = !l->apart ? 1 : s->keys_are_values ? 2 : 3;
    bool across = l->qkv.norm.across.heads > 0;
    pl_finish_qkv_args unfinished = {0};
    for (uint32_t i = 0; i < parts && (!across || r->rank < ranks_with_heads(r)); i++) {
        pl_qkv_args part = l->qkv;
        uint32_t first = pl_head_column(s, first_heads[i]);
        uint32_t count = (i + 1 < parts ? pl_head_column(s, first_heads[i + 1]) : pl_qkv_width(s)) - first;
        part.first_head = first_heads[i];
        part.weights.matrix = pl_matrix_rows(part.weights.matrix, first, count);
        if (part.weights.bias) part.weights.bias += first;
        if (!across) {
            op->qkv(r->device, b, &part);
            continue;
        }
        void *out = rig_take_rows(r, count);
        op->project(r->device, b,
                    &(pl_project_args){
                        .in = part.in, .matrix = part.weights.matrix, .out = out, .bias = part.weights.bias});
        part.in = out;
        unfinished.parts[unfinished.count++] = part;
    }
    if (across) op->finish_qkv(r->device, b, &unfinished);
}

/* Returns false on a rank that has no heads, and only takes part in a collective. */
static bool run_qkv(rig *r, const layer *l, const chunk *chunks, size_t count) {
    const pl_shape *s = &r->shape;
    rig_new_step(r);
    for (const chunk *c = chunks; c < chunks + count; c++)
        rig_add_span(r, c->sequence->cached, c->rows, c->sequence->pages);
    size_t rows = r->host.header.count.rows, width = pl_query_width(&r->attention),
           turns = (size_t)2 * l->qkv.pairs;
    bool across = l->qkv.norm.across.heads > 0;
    float *in = invent_inputs(r, l, rows);
    for (size_t i = 0; across && i < rows * s->hidden; i++) in[i] *= size_of_rank(r->rank);
    float *angles = rig_normal(r, rows * turns, 3, PL_F32);
    for (size_t i = 0; i < rows * turns; i += 2) sincosf(angles[i], &angles[i + 1], &angles[i]);
    rig_set_rows(r, l->in, in, rows, s->hidden);
    rig_write(r, l->angles, PL_F32, angles, rows * turns);
    rig_set_rows(r, l->qkv.query, NULL, 0, width);
    ask_for_qkv(r, l, rig_send_step(r));
    if (across && r->rank >= ranks_with_heads(r)) return false;

    estimate *queries = rig_host(r, rows * width, sizeof *queries);
    estimate *outputs = rig_host(r, pl_qkv_width(&r->attention), sizeof *outputs);
    size_t row = 0;
    for (const chunk *c = chunks; c < chunks + count; c++)
        for (size_t i = 0; i < c->rows; i++, row++) {
            uint32_t position = c->sequence->cached++;
            estimate *keys = c->sequence->keys + position * keys_width(r);
            multiply_row(r, l, outputs, in + row * s->hidden);
            memcpy(queries + row * width, outputs, width * sizeof *outputs);
            memcpy(keys, outputs + width, keys_width(r) * sizeof *outputs);
            find_queries(r, l, queries + row * width, angles + row * turns, position);
            find_keys(r, l, keys, angles + row * turns);
            find_values(r, l, c->sequence->values + position * values_width(r), outputs + width);
        }
    rig_expect(r, "the query", rig_read(r, l->qkv.query, r->activation, rows * width), queries, rows, width);
    return true;
}

/* They vary from nearly flat attention to a single peak. */
static const float *draw_queries(rig *r, const layer *l, size_t rows) {
    size_t count = rows * pl_query_width(&r->attention), size = r->attention.head_stride;
    float *queries = rig_normal(r, count, 2, r->working);
    for (size_t i = 0; i < count; i++) {
        double gain = i / size % 7 == 3 ? 0.125 : i / size % 7 == 5 && l->exact ? 32 : 1;
        queries[i] = ref_round(queries[i] * gain, r->working) / l->key_gain;
    }
    rig_set_rows(r, l->qkv.query, queries, rows, pl_query_width(&r->attention));
    return queries;
}

/* Most take a share of the softmax that shows. With more heads, one takes all of it and one none. */
static const float *draw_sinks(rig *r) {
    float *sinks = rig_normal(r, r->attention.heads, 1.5, PL_F32);
    for (size_t h = 0; h < r->attention.heads; h++) sinks[h] += h == 2 ? 900.0F : h == 4 ? -900.0F : 6.0F;
    return sinks;
}

static const float *draw_gates(rig *r, size_t count) {
    float *gates = rig_normal(r, count, 2, r->activation);
    for (size_t i = 0; i < count; i += 13) gates[i] *= 512;
    return gates;
}

static ref_context context_of(const rig *r, const layer *l, const sequence *q, size_t tokens, size_t head) {
    const pl_attention_shape *s = &r->attention;
    size_t hidden = l->window && tokens > l->window ? tokens - l->window : 0;
    size_t first = hidden * s->kv_heads + head * s->kv_heads / s->heads;
    return (ref_context){.keys = q->keys + first * s->head_stride,
                         .values = q->values + first * pl_value_stride(s),
                         .count = tokens - hidden,
                         .heads = s->kv_heads,
                         .key_size = s->head_stride,
                         .value_size = pl_value_stride(s),
                         .cap = l->cap,
                         .float16_weights = r->shape.device == PL_CUDA && pl_is_8_bit(r->shape.kv_dtype)};
}

/* For the step that run_qkv sent. */
static void run_attend(rig *r, const layer *l, const chunk *chunks, size_t count) {
    const pl_attention_shape *s = &r->attention;
    size_t rows = r->host.header.count.rows, width = pl_attended_width(s);
    const float *queries = draw_queries(r, l, rows);
    const float *sinks = l->has_sinks ? draw_sinks(r) : NULL;
    const float *gates = l->has_gates ? draw_gates(r, rows * width) : NULL;
    void *device_gates = gates ? rig_take(r, rows * width, pl_dtype_bytes(r->activation)) : NULL;
    if (gates) rig_write(r, device_gates, r->activation, gates, rows * width);
    rig_set_rows(r, l->out, NULL, 0, width);
    const pl_attend_args args = {.shape = *s,
                                 .query = l->qkv.query,
                                 .kv = l->qkv.kv,
                                 .scale = 1 / sqrtf((float)s->head_stride - 1),
                                 .out = l->out,
                                 .window = l->window,
                                 .cap = l->cap,
                                 .sinks = rig_copy(r, sinks, s->heads, sizeof *sinks),
                                 .gates = device_gates};
    op->attend(r->device, &r->batch, &args);

    estimate *wanted = rig_host(r, rows * width, sizeof *wanted);
    estimate *room = rig_host(r, RIG_MAX_CONTEXT, sizeof *room);
    size_t query = 0;
    for (const chunk *c = chunks; c < chunks + count; c++)
        for (size_t tokens = c->sequence->cached - c->rows + 1; tokens <= c->sequence->cached; tokens++)
            for (size_t h = 0; h < s->heads; h++, query++) {
                ref_context context = context_of(r, l, c->sequence, tokens, h);
                context.room = room;
                context.sink = sinks ? sinks + h : NULL;
                ref_attend(wanted + query * context.value_size, queries + query * context.key_size, &context,
                           args.scale, r->working);
            }
    for (size_t i = 0; i < rows * width; i++) {
        wanted[i] = ref_stored(wanted[i], r->activation);
        if (gates) wanted[i] = ref_stored(ref_times_sigmoid(wanted[i], gates[i]), r->activation);
    }
    rig_expect(r, "attention", rig_read(r, l->out, r->activation, rows * width), wanted, rows, width);
}

static void run_step(rig *r, const layer *l, const chunk *chunks, size_t count) {
    if (run_qkv(r, l, chunks, count)) run_attend(r, l, chunks, count);
}

static void prefill(rig *r, const layer *l, sequence *q, uint32_t tokens) {
    while (q->cached < tokens) run_qkv(r, l, &(chunk){q, PL_MIN(tokens - q->cached, r->shape.max_rows)}, 1);
}

/* Short contexts, so that each key and value weighs enough to be seen. */
void qkv_rotates_and_caches(rig *r) {
    uint32_t rows = r->shape.max_rows;
    sequence q[4];
    pl_kv kv = make_sequences(r, q, (const uint32_t[]){3, 22, rows / 2, rows}, PL_COUNT(q));
    layer l = make_layer(r, false, kv);
    run_step(r, &l, (const chunk[]){{&q[0], 1}}, 1);
    run_step(r, &l, (const chunk[]){{&q[0], 1}, {&q[1], 14}}, 2);
    run_step(r, &l, (const chunk[]){{&q[0], 1}, {&q[1], 7}, {&q[2], rows / 2}, {&q[3], rows - rows / 2 - 8}},
             4);
}

static void add_norms(rig *r, layer *l, size_t gained_heads) {
    size_t count = gained_heads * r->attention.head_stride;
    l->gains = rig_normal(r, count, 1, PL_F32);
    l->qkv.norm = (pl_head_norm){.gains = rig_copy(r, l->gains, count, sizeof *l->gains),
                                 .size = r->attention.head_stride - 3,
                                 .epsilon = 0.25F};
}

/* First the queries grow, which a product may do by itself. Then each norm comes alone, and then all do. */
void qkv_norms_and_scales_heads(rig *r) {
    sequence q[8];
    pl_kv kv = make_sequences(r, q, (const uint32_t[]){2, 9, 2, 9, 2, 9, 2, 9}, PL_COUNT(q));
    layer l = make_layer(r, false, kv);
    l.qkv.growth = (pl_query_growth){.rate = 0.5F, .period = 3};
    for (size_t n = 0; n < 4; n++) {
        add_norms(r, &l, 2);
        if (n < 2) l.gains = l.qkv.norm.gains = NULL;
        l.qkv.norm.of_values = n % 2;
        l.apart = n % 3 == 0;
        run_step(r, &l, (const chunk[]){{&q[2 * n], 1}, {&q[2 * n + 1], 9}}, 2);
    }
}

void norms_span_the_heads_of_all_ranks(rig *r) {
    const pl_attention_shape *s = &r->attention;
    uint32_t rows = r->shape.max_rows;
    sequence q[3];
    layer l = make_layer(r, false, make_sequences(r, q, (const uint32_t[]){4, 7, rows}, PL_COUNT(q)));
    for (size_t i = 0; i < pl_qkv_width(s); i++) l.bias[i] *= size_of_rank(r->rank);
    rig_write(r, l.qkv.weights.bias, PL_F32, l.bias, pl_qkv_width(s));
    add_norms(r, &l, pl_first_value_head(s));
    l.qkv.norm.across.heads = ranks_with_heads(r) * s->heads;
    l.qkv.norm.across.kv_heads = (ranks_with_heads(r) + 1) / 2 * s->kv_heads;
    l.qkv.norm.across.counts_keys = r->rank % 2 == 0;
    run_step(r, &l, (const chunk[]){{&q[0], 1}}, 1);
    run_step(r, &l, (const chunk[]){{&q[0], 1}, {&q[2], rows - 2}}, 2);
    l.apart = true;
    run_step(r, &l, (const chunk[]){{&q[0], 1}, {&q[1], 7}}, 2);
}

/* A long context is split, in decode and before a few rows of a prompt, and the others are not. */
void attend_ends_with_sinks_and_gates(rig *r) {
    const uint32_t lengths[] = {520 + 16, 3, 3 * 11};
    sequence q[PL_COUNT(lengths)];
    layer l = make_layer(r, true, make_sequences(r, q, lengths, PL_COUNT(q)));
    prefill(r, &l, &q[0], 520);
    l.has_sinks = true;
    run_step(r, &l, (const chunk[]){{&q[0], 1}, {&q[1], 1}, {&q[2], 11}}, 3);
    l.has_gates = true;
    run_step(r, &l, (const chunk[]){{&q[1], 1}, {&q[0], 2}}, 2);
    l.window = 128;
    run_step(r, &l, (const chunk[]){{&q[0], 1}, {&q[2], 11}}, 2);
    l.has_sinks = false;
    run_step(r, &l, (const chunk[]){{&q[1], 1}, {&q[0], 5}}, 2);
}

void attend_reads_paged_contexts(rig *r) {
    enum { LONG, SHORT, EDGE, FRESH, SEQUENCES };
    const pl_shape *s = &r->shape;
    uint32_t rows = s->max_rows, longest = !r->setting->thorough                                    ? 270
                                           : r->attention.kv_heads * r->attention.head_stride <= 64 ? 4100
                                                                                                    : 530;
    size_t count = SEQUENCES + s->max_spans;
    uint32_t *lengths = rig_host(r, count, sizeof *lengths);
    for (size_t i = 0; i < count; i++) lengths[i] = i == LONG ? longest + 32 : i < SEQUENCES ? 96 + rows : 4;
    sequence *q = rig_host(r, count, sizeof *q);
    layer l = make_layer(r, true, make_sequences(r, q, lengths, count));
    prefill(r, &l, &q[LONG], longest);
    prefill(r, &l, &q[SHORT], 15);
    prefill(r, &l, &q[EDGE], 63);

    run_step(r, &l, (const chunk[]){{&q[LONG], 1}}, 1);
    for (int i = 0; i < 2; i++) /* the last slot of a page, and then the first */
        run_step(r, &l, (const chunk[]){{&q[SHORT], 1}, {&q[LONG], 1}, {&q[EDGE], 1}}, 3);
    run_step(r, &l, (const chunk[]){{&q[FRESH], rows}}, 1);
    run_step(r, &l, (const chunk[]){{&q[FRESH], 1}, {&q[SHORT], 2}, {&q[LONG], 5}, {&q[EDGE], 19}}, 4);

    chunk *crowd = rig_host(r, s->max_spans, sizeof *crowd);
    for (size_t i = 0; i < s->max_spans; i++) crowd[i] = (chunk){&q[i == 1 ? LONG : SEQUENCES + i], 1};
    for (int i = 0; i < 2; i++) run_step(r, &l, crowd, s->max_spans);
}

/* The pages behind it become NaN, as they may once they are given away. */
void attend_keeps_to_its_window(rig *r) {
    const uint32_t windows[] = {1 + rig_below(r, 15), 17 + rig_below(r, 60), 270},
                   lengths[] = {400, 60, 400, 60, 400, 60};
    size_t page_bytes = rig_page_bytes(r);
    sequence all[PL_COUNT(lengths)];
    layer l = make_layer(r, true, make_sequences(r, all, lengths, PL_COUNT(all)));
    for (size_t n = 0; n < (r->setting->thorough ? 3U : 2U); n++) {
        sequence *q = &all[2 * n];
        l.window = windows[n];
        prefill(r, &l, q, r->setting->thorough ? 245 + l.window / 3 : 90);
        const uint32_t chunks[] = {1, PL_MIN(r->shape.max_rows / 2, 40U), 1, 7};
        for (size_t i = 0; i < PL_COUNT(chunks); i++) {
            for (size_t page = 0; (page + 1) * PL_PAGE_TOKENS + l.window <= q->cached + 1; page++)
                op->fill(r->device, (char *)l.qkv.kv.pages + q->pages[page] * page_bytes, 0xFF, page_bytes);
            run_step(r, &l, (const chunk[]){{q, chunks[i]}, {q + 1, 9}}, i == 0 ? 1 : 2);
        }
    }
}

/* Each prompt has several tiles of queries, which end within a row's heads, and one has many rounds of keys.
 */
void attend_takes_long_prompts(rig *r) {
    const uint32_t rows = r->shape.max_rows, lengths[] = {2, 420 + rows, rows, 4};
    sequence q[PL_COUNT(lengths)];
    layer l = make_layer(r, true, make_sequences(r, q, lengths, PL_COUNT(q)));
    prefill(r, &l, &q[1], 420);
    const chunk chunks[] = {{&q[0], 1}, {&q[1], rows / 3}, {&q[3], 2}, {&q[2], rows - rows / 3 - 3}};
    run_step(r, &l, chunks, PL_COUNT(chunks));
    l.window = 263;
    l.cap = 3;
    l.has_sinks = l.has_gates = true;
    run_attend(r, &l, chunks, PL_COUNT(chunks));
}

/* In turn, a head's calibrated scale leaves most codes subnormal, would clip, would flush everything to zero,
 * suits only the smaller of the tokens, or is absent. */
static void calibrate(rig *r, layer *l, float value_gain, size_t turn) {
    const float scales[] = {0x1p3F, 0x1p-14F, 0x1p12F, 0x1p-9F, 0};
    size_t heads = r->attention.kv_heads;
    l->calibrated = rig_host(r, 2 * heads, sizeof(float));
    for (size_t i = 0; i < 2 * heads; i++)
        l->calibrated[i] = scales[(turn + i) % PL_COUNT(scales)] * (i < heads ? l->key_gain : value_gain);
    float *keys = rig_take(r, heads, sizeof(float)), *values = rig_take(r, heads, sizeof(float));
    rig_write(r, keys, PL_F32, l->calibrated, heads);
    rig_write(r, values, PL_F32, l->calibrated + heads, heads);
    l->qkv.scales = (pl_cache_scales){.keys = keys, .values = values};
}

/* With a window of one token, attention gives each value as the cache has it. Where the model's type has the
 * range, queries, keys and values lie far outside float16's, as they lie outside the codes' own. */
void the_cache_rounds_to_its_codes(rig *r) {
    const uint32_t lengths[] = {19, 19, 19};
    sequence q[PL_COUNT(lengths)];
    pl_kv kv = make_sequences(r, q, lengths, PL_COUNT(q));
    for (size_t n = 0; n < PL_COUNT(q); n++) {
        float gain = r->shape.dtype == PL_F16 ? 1 : (const float[]){0x1p-30F, 1, 0x1p30F}[n];
        float value_gain = r->attention.keys_are_values ? gain : 1 / gain;
        layer l = make_gained_layer(r, true, kv, gain, value_gain);
        l.between_codes = true;
        if (r->shape.kv_dtype == PL_E4M3) calibrate(r, &l, value_gain, 2 * n);
        const chunk chunks[] = {{&q[n], 17}, {&q[n], 1}};
        for (const chunk *c = chunks; c < chunks + PL_COUNT(chunks); c++) {
            run_qkv(r, &l, c, 1);
            for (l.window = 0; l.window < 2; l.window++) run_attend(r, &l, c, 1);
        }
    }
}

/* With 32 heads of 128, a far page starts 2^32 elements in. An offset that wrapped would land on page 0. */
void kv_offsets_pass_32_bits(rig *r) {
    size_t page_bytes = rig_page_bytes(r), bytes = (FAR_PAGE + 2) * page_bytes;
    bool sparse = r->shape.device == PL_CPU; /* its block would be touched throughout */
    char *pages =
        sparse ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
               : rig_extra(r);
    rig_require(r, pages != MAP_FAILED);
    sequence q[2];
    for (uint32_t i = 0; i < 2; i++) {
        q[i] = make_sequence(r, 18);
        for (uint32_t j = 0; j < 2; j++) q[i].pages[j] = i * FAR_PAGE + j;
        op->fill(r->device, pages + q[i].pages[0] * page_bytes, 0xFF, 2 * page_bytes);
    }
    layer l = make_layer(r, true, (pl_kv){.pages = pages, .page_count = FAR_PAGE + 2});
    prefill(r, &l, &q[0], 15);
    prefill(r, &l, &q[1], 15);
    run_step(r, &l, (const chunk[]){{&q[1], 2}}, 1);
    run_step(r, &l, (const chunk[]){{&q[0], 1}, {&q[1], 1}}, 2);

    const uint8_t *far = rig_download(r, pages + FAR_PAGE * page_bytes, page_bytes, 1);
    size_t written = 0;
    for (size_t i = 0; i < page_bytes; i++) written += far[i] != 0xFF;
    rig_require(r, written > page_bytes / 2);
    if (sparse) munmap(pages, bytes);
}
