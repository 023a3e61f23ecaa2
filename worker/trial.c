/* trial.c: builds the trial model as a second worker on the same device, so that the layout and the forward
 * pass are the real ones, and makes up its steps. */
#include "worker/trial.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "kernels/chooser.h"
#include "worker/forward.h"
#include "worker/load/tables.h"

/* With offload, the real block has room for no more layers than its two buffers hold. */
enum { MOST_LAYERS = 8, MOST_LAYERS_WITH_OFFLOAD = 2 };
#define ALLOCATION_UNIT (2 * PL_MIB) /* to which a GPU rounds a block */
enum { NAN_BYTE = 0xFF, PRIME = 1000003 };

typedef struct {
    pl_worker worker;
    uint8_t likes[PL_MAX_LAYERS]; /* for each of the real model's layers, the one here that is like it */
    pl_placed_layer whole[PL_LAYER_NUMBERS]; /* the embedding, those stand-ins, and the head */
    uint32_t whole_count;
    pl_arena host; /* holds the rest, and the layout's host block */
    pl_batch host_batch;
    float *host_values; /* room for the longest vector, or a matrix's group ids */
} trial;

/* Choosing the layers. All ranks pick the same, so that they make the same collectives. */

static bool has_sublayer_like(const pl_settings *s, uint32_t layer, const pl_settings *real,
                              uint32_t real_layer, uint8_t sublayer) {
    const pl_layer *l = &s->model.layers[layer];
    const pl_sublayer *row = &s->model.sublayers[sublayer];
    return memchr(l->sublayers, sublayer, l->count) &&
           memcmp(s->codings.of[layer] + row->first_weight, real->codings.of[real_layer] + row->first_weight,
                  row->weight_count) == 0;
}

/* Whether each of a real layer's sublayers is in one of the layers from `first` to before `end`. */
static bool is_covered(const pl_settings *s, uint32_t first, uint32_t end, const pl_settings *real,
                       uint32_t real_layer) {
    const pl_layer *l = &real->model.layers[real_layer];
    for (uint32_t i = 0; i < l->count; i++) {
        uint32_t layer = first;
        while (layer < end && !has_sublayer_like(s, layer, real, real_layer, l->sublayers[i])) layer++;
        if (layer == end) return false;
    }
    return true;
}

static void pick_layers(trial *t, const pl_settings *real) {
    pl_settings *s = &t->worker.assignment.settings;
    uint32_t most =
        real->offloaded_kv_layers + real->offloaded_weight_layers ? MOST_LAYERS_WITH_OFFLOAD : MOST_LAYERS;
    uint32_t count = 0;
    for (uint32_t layer = 0; layer < real->model.layer_count; layer++) {
        if (count < most && !is_covered(s, 0, count, real, layer)) {
            s->model.layers[count] = real->model.layers[layer];
            memcpy(s->codings.of[count++], real->codings.of[layer], sizeof real->codings.of[layer]);
        }
        uint32_t like = 0;
        while (like + 1 < count && !is_covered(s, like, like + 1, real, layer)) like++;
        t->likes[layer] = (uint8_t)like;
    }
    s->model.layer_count = count;
    t->worker.assignment.shard.layers = (pl_range){.count = count};
}

/* The caches have room for a step of `rows`. */
static void shrink(trial *t, const pl_assignment *planned, uint32_t rows) {
    pl_settings *s = &t->worker.assignment.settings;
    t->worker.assignment = *planned;
    pick_layers(t, &planned->settings);
    s->offloaded_kv_layers = s->offloaded_weight_layers = 0;
    s->landing_bytes = 0;
    uint32_t pages = (uint32_t)pl_ceil_div(rows, PL_PAGE_TOKENS), *slots = &s->page_counts[PL_STATE_POOL];
    for (uint32_t pool = 0; pool < PL_STATE_POOL; pool++)
        if (s->page_counts[pool] > 0) pages = PL_MIN(pages, s->page_counts[pool]);
    for (uint32_t pool = 0; pool < PL_STATE_POOL; pool++)
        if (s->page_counts[pool] > 0) s->page_counts[pool] = pages;
    *slots = PL_MIN(*slots, PL_MIN(s->max_spans, rows));
}

/* Weights */

static void draw_vector(trial *t, float *to, uint32_t count, float middle, pl_random *random) {
    for (uint32_t i = 0; to && i < count; i++)
        t->host_values[i] = middle + (pl_random_unit(pl_random_next(random)) - 0.5F) / 2;
    if (to) t->worker.op->upload(t->worker.device, to, t->host_values, count * sizeof *to);
    pl_worker_finish(&t->worker);
}

static void draw_order(trial *t, const pl_placed_sublayer *s, const pl_weight *weight, const pl_matrix *m) {
    uint32_t *group_ids = (uint32_t *)t->host_values;
    for (uint32_t expert = 0; m->order && expert < (weight->stacked ? s->ranges[PL_EXPERTS_AXIS].count : 1);
         expert++) {
        for (uint32_t col = 0; col < weight->cols; col++)
            group_ids[col] = (uint32_t)(((uint64_t)col * PRIME + expert) % weight->cols) / m->coding.group;
        const pl_matrix own = pl_with_tables_of(*m, expert);
        pl_tables_fill_reordered(&t->worker, weight, s, &own, group_ids, false);
    }
}

/* Vectors are the same on every rank, as the norms' must be. Matrices differ, so that the ranks' partial sums
 * do. */
static void draw_weights(trial *t, const pl_placed_sublayer *s) {
    pl_worker *w = &t->worker;
    for (uint32_t i = 0; i < s->sublayer->weight_count; i++) {
        const pl_weight *weight = &w->assignment.settings.model.weights[s->sublayer->first_weight + i];
        const pl_placed_weight *p = &s->weights[i];
        if (!p->leads) continue;
        pl_random random = {.key = (uint64_t)(s - w->layout.sublayers) * PL_MAX_WEIGHTS + i};
        /* A positive rate could make a state grow without limit. */
        draw_vector(t, p->vector, p->matrix.rows, weight->role == PL_RATE ? -1 : 1, &random);
        draw_vector(t, p->bias, p->matrix.rows, 0, &random);
        if (weight->tied || pl_is_vector(weight)) continue;
        w->op->chooser->draw_matrix(w->device, &p->matrix, pl_random_at(random.key, w->assignment.rank));
        draw_order(t, s, weight, &p->matrix);
    }
}

/* Steps. A step's rows fill consecutive slots of shuffled pages. A span begins at the slot where the one
 * before it ended, and any of the step's full pages may stand for the earlier part of its context. Operations
 * write all KV before they read any, so nothing need be in the cache beforehand. A span also has a slot of
 * state to itself, and goes on from whatever that holds. */

static uint32_t shuffled_page(const pl_settings *s, uint32_t index) {
    return (uint32_t)(((uint64_t)index * PRIME + 1) % s->page_counts[PL_MAIN_POOL]);
}

static void add_span(const pl_settings *s, pl_batch *b, uint32_t rows, uint32_t step_rows,
                     pl_random *random) {
    pl_batch_size *count = &b->header.count;
    uint32_t offset = count->rows % PL_PAGE_TOKENS, full_pages = step_rows / PL_PAGE_TOKENS;
    uint32_t most_earlier =
        PL_MIN((s->max_model_len - offset - rows) / PL_PAGE_TOKENS, PL_MAX(full_pages / 2, 32U));
    uint32_t earlier =
        full_pages > 0 && count->spans % 3 != 2 ? pl_random_below(random, most_earlier + 1) : 0;
    uint32_t pages = earlier + (uint32_t)pl_ceil_div(offset + rows, PL_PAGE_TOKENS);
    const pl_span span = {.first_row = count->rows,
                          .row_count = rows,
                          .first_position = earlier * PL_PAGE_TOKENS + offset,
                          .first_page = count->pages,
                          .state = {.from = count->spans, .to = count->spans}};
    for (uint32_t i = 0; i < pages; i++)
        b->pages[PL_MAIN_POOL][count->pages++] =
            shuffled_page(s, i < earlier ? pl_random_below(random, full_pages)
                                         : span.first_row / PL_PAGE_TOKENS + i - earlier);
    for (uint32_t i = 0; i < rows; i++, count->rows++)
        b->rows[PL_MAIN_POOL][count->rows] =
            (pl_row){.token = (int32_t)pl_random_below(random, s->model.vocab),
                     .position = span.first_position + i,
                     .page = shuffled_page(s, count->rows / PL_PAGE_TOKENS)};
    b->samplers[count->samplers++] = (pl_sampler){
        .row = count->rows - 1, .span = count->spans, .top_p = 1, .repetition_penalty = 1, .logprobs = -1};
    b->spans[count->spans++] = span;
}

/* A step of prompts has up to two rows that decode, and then three prompts of uneven lengths, or as many as
 * it takes. Returns 0 if the limits allow no further span. */
static uint32_t next_span_rows(const pl_settings *s, const pl_batch_size *count, uint32_t step_rows,
                               bool decodes) {
    uint32_t slots = s->page_counts[PL_STATE_POOL], most_spans = slots > 0 ? slots : s->max_spans;
    uint32_t singles = decodes || step_rows == 1 ? step_rows
                       : most_spans > 4          ? PL_MIN(step_rows / 16, 2U)
                                                 : 0;
    uint32_t left = step_rows - count->rows, offset = count->rows % PL_PAGE_TOKENS;
    if (count->spans == most_spans || offset + 2 > s->max_model_len) return 0;
    if (count->spans < singles) return 1;
    bool is_last = count->spans + 1 >= PL_MIN(singles + 3, most_spans / 2) || left < 16;
    uint32_t rows = PL_MIN(is_last ? left : left * 3 / 8 | 1, s->max_model_len - offset);
    if (left - rows == 1) rows--; /* since spans of one row must come first */
    return rows > 1 ? rows : 0;
}

static bool make_step(void *context, uint32_t rows, bool decodes) {
    trial *t = context;
    pl_worker *w = &t->worker;
    const pl_settings *s = &w->assignment.settings;
    pl_batch *b = &t->host_batch;
    pl_batch_size *count = &b->header.count;
    pl_random random = {.key = rows};
    if (rows > s->page_counts[PL_MAIN_POOL] * PL_PAGE_TOKENS) return false;
    for (b->header = (pl_batch_header){.count.pools = pl_step_limit(s).pools}; count->rows < rows;) {
        uint32_t span_rows = next_span_rows(s, count, rows, decodes);
        if (span_rows == 0) return false;
        add_span(s, b, span_rows, rows, &random);
    }
    for (uint32_t pool = 0; pool < count->pools; pool++) {
        if (pool == PL_MAIN_POOL) continue;
        memcpy(b->rows[pool], b->rows[PL_MAIN_POOL], count->rows * sizeof(pl_row));
        memcpy(b->pages[pool], b->pages[PL_MAIN_POOL], count->pages * sizeof(uint32_t));
    }
    pl_batch_summarise(b);
    w->layout.batch.header = b->header;
    const pl_batch_arrays from = pl_batch_list(b, count, PL_BATCH_INPUTS);
    const pl_batch_arrays to = pl_batch_list(&w->layout.batch, count, PL_BATCH_INPUTS);
    for (uint32_t i = 0; i < from.count; i++)
        w->op->upload(w->device, to.of[i].data, from.of[i].data, from.of[i].bytes);
    return pl_worker_finish(w);
}

/* States are read before they are written, so they all start again from zeros. */
static void poison_cache(void *context) {
    const pl_worker *w = &((trial *)context)->worker;
    const pl_layout *l = &w->layout;
    for (const pl_placed_sublayer *s = l->sublayers; s < l->sublayers + l->sublayer_count; s++)
        if (s->kv.pages)
            w->op->fill(w->device, s->kv.pages, s->kv.pool == PL_STATE_POOL ? 0 : NAN_BYTE,
                        s->kv.page_count * s->page_bytes);
}

static void run_step(void *context, const pl_ops *ops, bool whole) {
    trial *t = context;
    pl_worker *w = &t->worker;
    const pl_ops *usual = w->op;
    w->op = ops;
    pl_forward_layers(w, whole ? t->whole : w->layout.layers, whole ? t->whole_count : w->layout.layer_count);
    w->op = usual;
}

/* The trial's life */

static void carve_host(trial *t) {
    pl_arena *a = &t->host;
    const pl_settings *s = &t->worker.assignment.settings;
    size_t longest = pl_most_columns(&s->model);
    for (uint32_t i = 0; i < s->model.weight_count; i++) longest = PL_MAX(longest, s->model.weights[i].rows);
    const pl_largest_sizes most = pl_largest_sizes_of(&t->worker.layout.shape);
    longest =
        PL_MAX(longest, (size_t)most.experts * PL_MAX(2 * most.expert_width, most.expert_size)); /* biases */
    longest = PL_MAX(pl_padded((uint32_t)longest), PL_MAX(most.qkv_width, most.up_width));
    longest = PL_MAX(longest, (size_t)most.channels * PL_CONVOLUTION_TAPS);
    const pl_batch_size limit = pl_step_limit(s);
    t->worker.blocks.host = pl_take(a, 1, t->worker.layout.host_bytes);
    t->host_values = pl_take(a, longest, sizeof *t->host_values);
    pl_batch_carve(a, &limit, &t->host_batch);
}

/* Takes the device's block, with `room_bytes` after the layers. */
static bool allocate(trial *t, size_t room_bytes) {
    pl_worker *w = &t->worker;
    const pl_layout *l = &w->layout;
    w->blocks.device = w->op->allocate(w->device, l->total_bytes + room_bytes, &w->status);
    if (!w->blocks.device) return false;
    pl_lay_out(&w->assignment, &w->blocks, &w->layout);
    pl_worker_bind(w);
    t->whole[0] = l->layers[0];
    for (uint32_t i = 1; i + 1 < t->whole_count; i++) t->whole[i] = l->layers[1 + t->likes[i - 1]];
    t->whole[t->whole_count - 1] = l->layers[l->layer_count - 1];
    return true;
}

/* Gives the worker the trial's outcome. After a failure the block stays, since freeing it could hang. */
static bool end_trial(trial *t, pl_worker *real) {
    pl_worker *w = &t->worker;
    if (w->blocks.device && w->status.code == PL_OK) {
        pl_arena_forget(w->blocks.device, w->layout.total_bytes);
        real->op->chooser->release(w->device, &w->status);
    }
    real->status = w->status;
    if (t->host.base) pl_arena_forget(t->host.base, t->host.size);
    free(t->host.base);
    free(t);
    return real->status.code == PL_OK;
}

/* Its layout is only counted so far. */
static trial *begin_trial(pl_worker *real, const pl_assignment *planned, uint32_t most_rows) {
    trial *t = calloc(1, sizeof *t);
    if (!t) {
        pl_fail_memory(&real->status);
        return NULL;
    }
    t->worker.op = real->op;
    t->worker.device = real->device;
    t->whole_count = planned->settings.model.layer_count + 2;
    shrink(t, planned, most_rows);
    pl_lay_out(&t->worker.assignment, NULL, &t->worker.layout);
    carve_host(t);
    t->host = (pl_arena){.base = aligned_alloc(PL_ARENA_ALIGN, t->host.used), .size = t->host.used};
    if (!t->host.base) {
        pl_fail_memory(&t->worker.status);
        end_trial(t, real);
        return NULL;
    }
    memset(t->host.base, 0, t->host.size);
    carve_host(t);
    return t;
}

/* If even this block has no room, then no plan that has graphs will fit, and none need be measured. */
bool pl_trial_record_stand_ins(pl_worker *real) {
    if (!real->op->chooser || !real->assignment.settings.gpu.graphs) return true;
    trial *t = begin_trial(real, &real->assignment, 1);
    if (!t) return false;
    pl_worker *w = &t->worker;
    size_t free_bytes = 0;
    if (w->op->free_bytes(w->device, &free_bytes, &w->status) &&
        pl_round_up(w->layout.total_bytes, ALLOCATION_UNIT) <= free_bytes && allocate(t, 0)) {
        pl_ops table = *w->op;
        table.record = w->op->chooser->record_stand_ins;
        w->op = &table;
        w->layout.layers = t->whole;
        w->layout.layer_count = t->whole_count;
        pl_forward_record(w);
        w->op = real->op;
    }
    return end_trial(t, real);
}

bool pl_trial_run(pl_worker *real, const pl_assignment *planned, size_t block_bytes, bool checks_named) {
    trial *t = begin_trial(real, planned, planned->settings.max_rows);
    if (!t) return false;
    pl_worker *w = &t->worker;
    const pl_layout *l = &w->layout;
    size_t room_bytes = PL_MIN(pl_sub(block_bytes, l->total_bytes), w->op->chooser->wanted_room(w->device));
    room_bytes = PL_MAX(room_bytes, PL_LEAST_TRIAL_ROOM);
    if (!allocate(t, room_bytes)) return end_trial(t, real);
    for (const pl_placed_sublayer *s = l->sublayers; s < l->sublayers + l->sublayer_count; s++)
        draw_weights(t, s);
    const pl_trial_model model = {.ops = w->op,
                                  .context = t,
                                  .make_step = make_step,
                                  .poison_cache = poison_cache,
                                  .run = run_step,
                                  .room = (char *)w->blocks.device + l->total_bytes,
                                  .room_bytes = room_bytes,
                                  .checks_named = checks_named};
    if (pl_tables_fill_regular(w) && pl_tables_fill_frequencies(w))
        w->op->chooser->choose(w->device, &model, &w->status);
    return end_trial(t, real);
}
