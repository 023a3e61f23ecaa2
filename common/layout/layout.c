#include "common/layout/layout.h"

#include <string.h>

#include "common/base/size.h"
#include "common/step/masks.h"

/* Memory pages that are pinned separately must not overlap. */
#define HOST_PAGE_BYTES ((size_t)65536)

/* Where an offloaded layer's matrices, or its caches, lie end to end while it runs. */
typedef struct {
    char *base;
    size_t used;
} offload_buffer;

typedef struct {
    const pl_assignment *assignment;
    const pl_settings *settings;
    const pl_model *model;
    pl_layout *out;
    pl_arena device, host, offloaded;
    size_t counted; /* of the device's arena, by count_new_bytes */
    pl_placed_weight *next_weights;
    pl_matrix embedding; /* for a tied head */
    bool offloaded_caches[PL_MAX_LAYERS];
} carver;

/* Adds what has been taken of the device since the last call to `sum`. */
static void count_new_bytes(carver *c, size_t *sum) {
    *sum = pl_add(*sum, c->device.used == SIZE_MAX ? SIZE_MAX : c->device.used - c->counted);
    c->counted = c->device.used;
}

/* The layers that take turns may divide a buffer differently, so it has none of an arena's poisoned gaps. */
static void *take_turn(offload_buffer *buffer, size_t bytes) {
    size_t offset = buffer->used;
    buffer->used = pl_add(offset, pl_round_up(bytes, PL_ARENA_ALIGN));
    return buffer->base && bytes > 0 ? buffer->base + offset : NULL;
}

/* A quantised matrix's tables always stay on the device. `buffer` is NULL unless the matrix is offloaded. */
static void take_matrix(carver *c, uint32_t stack_size, offload_buffer *buffer, pl_placed_weight *p) {
    pl_matrix *m = &p->matrix;
    size_t bytes = pl_matrix_bytes(c->settings->device, m);
    m->data = buffer ? take_turn(buffer, bytes) : pl_take(&c->device, 1, bytes);
    if (buffer) p->host_matrix = pl_take(&c->offloaded, 1, bytes);
    size_t entries = (size_t)m->cols * (m->coding.reordered ? stack_size : 1);
    m->group_ids = pl_take(&c->device, pl_needs_group_ids(m) ? entries : 0, sizeof *m->group_ids);
    m->order = pl_take(&c->device, m->coding.reordered ? entries : 0, sizeof *m->order);
}

static void take_weights(carver *c, uint32_t layer, offload_buffer *buffer, pl_placed_sublayer *s) {
    pl_placed_weight placed[PL_MAX_WEIGHTS];
    pl_describe_weights(c->assignment, layer, s->sublayer, placed);
    for (uint32_t i = 0; i < s->sublayer->weight_count; i++) {
        const pl_weight *w = &c->model->weights[s->sublayer->first_weight + i];
        pl_placed_weight *p = &placed[i];
        if (!p->leads) {
            p->matrix = p[-1].matrix;
            p->vector = p[-1].vector;
            p->bias = p[-1].bias;
            continue;
        }
        if (w->tied) {
            p->matrix = c->embedding;
        } else if (pl_is_vector(w)) {
            p->vector = pl_take(&c->device, p->matrix.rows, sizeof(float));
        } else {
            take_matrix(c, w->stacked ? s->ranges[PL_EXPERTS_AXIS].count : 1, buffer, p);
        }
        p->bias = pl_take(&c->device, w->has_bias ? p->matrix.rows : 0, sizeof(float));
        if (w->role == PL_EMBEDDING) c->embedding = p->matrix;
    }
    if (!c->next_weights) return;
    s->weights = memcpy(c->next_weights, placed, s->sublayer->weight_count * sizeof *placed);
    c->next_weights += s->sublayer->weight_count;
}

/* It has no memory yet. */
static pl_placed_sublayer describe_sublayer(const carver *c, uint32_t index) {
    const pl_sublayer *s = &c->model->sublayers[index];
    const pl_range *ranges = c->assignment->shard.ranges[index];
    uint32_t pool =
        c->settings->page_counts[s->pool] > 0 || s->pool == PL_STATE_POOL ? s->pool : PL_MAIN_POOL;
    return (pl_placed_sublayer){
        .sublayer = s,
        .ranges = ranges,
        .kv = {.page_count = s->has_cache ? c->settings->page_counts[pool] : 0, .pool = pool},
        .page_bytes = pl_sublayer_page_bytes(&c->out->shape, s, ranges)};
}

static size_t cache_bytes(const pl_placed_sublayer *s) {
    return pl_mul(s->kv.page_count, s->page_bytes);
}

static void take_cache(carver *c, offload_buffer *buffer, pl_placed_sublayer *s) {
    s->kv.pages = buffer ? take_turn(buffer, cache_bytes(s)) : pl_take(&c->device, 1, cache_bytes(s));
    if (buffer) s->host_kv = pl_take(&c->offloaded, 1, cache_bytes(s));
}

/* Spreads the `chosen` evenly over `count` layers, so that their copies overlap the others' work. */
static bool is_chosen(uint32_t index, uint32_t count, uint32_t chosen) {
    return (index + 1) * chosen / count > index * chosen / count;
}

static bool offloads_weights(const carver *c, uint32_t number) {
    pl_range layers = c->assignment->shard.layers;
    return !pl_is_outer_layer(number) &&
           is_chosen(number - layers.first, layers.count, c->settings->offloaded_weight_layers);
}

/* The pool of the layer's cache, or PL_MAX_POOLS if it has none. */
static uint32_t pool_of_layer(const pl_model *m, uint32_t number) {
    const pl_layer *layer = pl_layer_at(m, number);
    for (const uint8_t *index = layer->sublayers; index < layer->sublayers + layer->count; index++)
        if (m->sublayers[*index].has_cache) return m->sublayers[*index].pool;
    return PL_MAX_POOLS;
}

/* The pools' layers leave one pool after another, so that more layers never free less memory. */
static void choose_offloaded_caches(carver *c) {
    uint32_t left = c->settings->offloaded_kv_layers;
    for (uint32_t pool = 0; pool < PL_MAX_POOLS && left > 0; pool++) {
        uint32_t count = pl_pool_layers(c->model, pool), chosen = PL_MIN(left, count);
        for (uint32_t number = 0, index = 0; number < c->model->layer_count; number++)
            if (pool_of_layer(c->model, number) == pool)
                c->offloaded_caches[number] = is_chosen(index++, count, chosen);
        left -= chosen;
    }
}

static bool offloads_cache(const carver *c, uint32_t number) {
    return !pl_is_outer_layer(number) && c->offloaded_caches[number];
}

typedef struct {
    offload_buffer matrices, caches;
    bool sized_for_state; /* the largest of the caches is a recurrent layer's */
} offload_buffers;

/* The buffer for matrices would suit any layer, so that it does not change with the choice of layers. */
static offload_buffers measure_offload(const carver *c) {
    const pl_settings *settings = c->settings;
    pl_range layers = c->assignment->shard.layers;
    offload_buffers most = {0};
    if (settings->offloaded_weight_layers + settings->offloaded_kv_layers == 0) return most;
    for (uint32_t number = layers.first; number < layers.first + layers.count; number++) {
        const pl_layer *layer = &c->model->layers[number];
        offload_buffers own = {0};
        for (uint32_t i = 0; i < layer->count; i++) {
            const pl_placed_sublayer s = describe_sublayer(c, layer->sublayers[i]);
            if (offloads_cache(c, number)) take_turn(&own.caches, cache_bytes(&s));
            if (settings->offloaded_weight_layers == 0) continue;
            pl_placed_weight placed[PL_MAX_WEIGHTS];
            pl_describe_weights(c->assignment, number, s.sublayer, placed);
            for (const pl_placed_weight *p = placed; p < placed + s.sublayer->weight_count; p++)
                if (p->leads) take_turn(&own.matrices, pl_matrix_bytes(settings->device, &p->matrix));
        }
        most.matrices.used = PL_MAX(most.matrices.used, own.matrices.used);
        if (own.caches.used > most.caches.used)
            most.sized_for_state = pool_of_layer(c->model, number) == PL_STATE_POOL;
        most.caches.used = PL_MAX(most.caches.used, own.caches.used);
    }
    return most;
}

static void take_layer(carver *c, offload_buffers buffers, pl_placed_layer *placed) {
    pl_layout *out = c->out;
    const pl_layer *layer = pl_layer_at(c->model, placed->number);
    placed->sublayers = out->sublayers ? out->sublayers + out->sublayer_count : NULL;
    for (placed->count = 0; placed->count < layer->count; placed->count++, out->sublayer_count++) {
        pl_placed_sublayer s = describe_sublayer(c, layer->sublayers[placed->count]);
        take_weights(c, placed->number, placed->weights_offloaded ? &buffers.matrices : NULL, &s);
        count_new_bytes(c, &out->weights_bytes);
        take_cache(c, placed->kv_offloaded ? &buffers.caches : NULL, &s);
        count_new_bytes(c, s.kv.pool == PL_STATE_POOL ? &out->state_bytes : &out->kv_bytes);
        if (placed->sublayers) placed->sublayers[placed->count] = s;
    }
}

static void take_layers(carver *c) {
    pl_layout *out = c->out;
    choose_offloaded_caches(c);
    const offload_buffers most = measure_offload(c);
    offload_buffers buffers[2] = {0};
    for (size_t i = 0; i < PL_COUNT(buffers); i++) {
        buffers[i].matrices.base = pl_take(&c->device, 1, most.matrices.used);
        count_new_bytes(c, &out->weights_bytes);
        buffers[i].caches.base = pl_take(&c->device, 1, most.caches.used);
        count_new_bytes(c, most.sized_for_state ? &out->state_bytes : &out->kv_bytes);
    }
    size_t turns = 0;
    PL_FOR_EACH_LAYER(number, c->model) {
        if (!pl_shard_has_layer(&c->assignment->shard, number)) continue;
        pl_placed_layer layer = {.number = number,
                                 .weights_offloaded = offloads_weights(c, number),
                                 .kv_offloaded = offloads_cache(c, number)};
        take_layer(c, buffers[turns % PL_COUNT(buffers)], &layer);
        turns += layer.weights_offloaded || layer.kv_offloaded;
        if (out->layers) out->layers[out->layer_count] = layer;
        out->layer_count++;
    }
}

static void take_activations(carver *c) {
    pl_layout *out = c->out;
    const pl_shape *s = &out->shape;
    pl_arena *a = &c->device;
    size_t value_bytes = pl_dtype_bytes(pl_activation_dtype(s));
    const pl_largest_sizes most = pl_largest_sizes_of(s);
    out->residual = pl_take(a, s->max_rows, s->hidden * sizeof(float));
    out->exchange_bytes = pl_sizes_of(s->device)->exchange_bytes(s);
    size_t unlent_rows = out->exchange_bytes > 0 ? 0 : s->max_rows;
    out->normed = pl_take(a, unlent_rows, s->hidden * value_bytes);
    out->delta = pl_take(a, unlent_rows, s->hidden * value_bytes);
    out->query = pl_take(a, s->max_rows, most.query_width * value_bytes);
    out->mixed = pl_take(a, s->max_rows, PL_MAX(most.query_width, most.recurrent_width) * value_bytes);
    uint32_t spare_width = 0;
    bool has_branches = false;
    for (uint32_t i = 0; i < c->model->sublayer_count; i++) {
        const pl_sublayer *sublayer = &c->model->sublayers[i];
        spare_width = PL_MAX(spare_width, pl_spare_width(c->model, sublayer, c->assignment->shard.ranges[i]));
        has_branches |= sublayer->branch != PL_NO_BRANCH;
    }
    out->spare = pl_take(a, pl_spare_rows(s), spare_width * value_bytes);
    out->held = pl_take(a, has_branches ? s->max_rows : 0, s->hidden * sizeof(float));
    out->expanded = pl_take(a, s->max_rows, most.mlp_width * value_bytes);
    for (uint32_t i = 0; i < c->model->rope_count; i++)
        out->ropes[i].angles = pl_take(a, s->max_rows, sizeof(float) * 2 * c->model->ropes[i].pairs);
}

/* Names what has been taken since the last part. */
static void end_workspace_part(carver *c, pl_workspace_part *part, const char *name) {
    part->name = name;
    count_new_bytes(c, &part->bytes);
}

static void take_workspaces(carver *c) {
    pl_layout *out = c->out;
    const pl_shape *s = &out->shape;
    pl_arena *a = &c->device;
    pl_workspace_part *part = out->workspaces;

    take_activations(c);
    end_workspace_part(c, part++, "activations");

    out->logits = pl_take(a, pl_mul(s->ranks, s->max_spans), s->vocab_stride * sizeof(float));
    end_workspace_part(c, part++, "logits");

    out->scratch = pl_take(a, 1, pl_sizes_of(s->device)->scratch_bytes(s));
    out->routes = pl_take(a, s->max_rows, pl_largest_sizes_of(s).experts_used * sizeof *out->routes);
    end_workspace_part(c, part++, "kernel scratch");

    const pl_batch_size limit = pl_step_limit(c->settings);
    pl_batch_carve(a, &limit, &out->batch);
    pl_masks_carve(a, limit.samplers, s->vocab, &out->batch.masks);
    end_workspace_part(c, part++, "step tables");

    out->landing = pl_take(a, 1, c->settings->landing_bytes);
    if (c->settings->landing_bytes > 0) end_workspace_part(c, part, "loading");
    out->workspace_bytes = a->used;
}

static void take_tables(carver *c) {
    pl_layout *out = c->out;
    const pl_model *m = c->model;
    for (uint32_t i = 0; i < m->rope_count; i++)
        out->ropes[i].frequencies =
            pl_take(&c->device, pl_rope_table_count(&m->ropes[i].rope), m->ropes[i].pairs * sizeof(float));
    count_new_bytes(c, &out->weights_bytes);
    out->page_tokens =
        pl_take(&c->device, c->settings->page_counts[PL_MAIN_POOL], PL_PAGE_TOKENS * sizeof(int32_t));
    count_new_bytes(c, &out->kv_bytes);
}

static void take_host_tables(carver *c) {
    const pl_model *m = c->model;
    size_t layers = 0, sublayers = 0, weights = 0;
    PL_FOR_EACH_LAYER(number, m) {
        if (!pl_shard_has_layer(&c->assignment->shard, number)) continue;
        const pl_layer *layer = pl_layer_at(m, number);
        layers++;
        sublayers += layer->count;
        for (uint32_t i = 0; i < layer->count; i++) weights += m->sublayers[layer->sublayers[i]].weight_count;
    }
    c->out->layers = pl_take(&c->host, layers, sizeof(pl_placed_layer));
    c->out->sublayers = pl_take(&c->host, sublayers, sizeof(pl_placed_sublayer));
    c->next_weights = pl_take(&c->host, weights, sizeof(pl_placed_weight));
    c->out->table_room =
        pl_take(&c->host, pl_any_coded(&c->settings->codings) ? 4 : 0, pl_most_columns(m) * sizeof(uint32_t));
}

static void take_offload_tables(carver *c) {
    const pl_settings *s = c->settings;
    pl_layout *out = c->out;
    uint32_t most_pages = 0;
    for (uint32_t pool = 0; pool < PL_MAX_POOLS && s->offloaded_kv_layers > 0; pool++) {
        out->pages_read[pool] = pl_take(&c->host, (s->page_counts[pool] + 1) / 2, sizeof(pl_range));
        out->pages_written[pool] = pl_take(&c->host, (s->page_counts[pool] + 1) / 2, sizeof(pl_range));
        most_pages = PL_MAX(most_pages, s->page_counts[pool]);
    }
    out->page_marks = pl_take(&c->host, most_pages, 1);
    if (s->offloaded_kv_layers + s->offloaded_weight_layers > 0) {
        c->host.used = pl_round_up(c->host.used, HOST_PAGE_BYTES);
        out->bounce = pl_take(&c->host, 1, PL_BOUNCE_BYTES);
        c->host.used = pl_round_up(c->host.used, HOST_PAGE_BYTES);
    }
}

void pl_lay_out(const pl_assignment *a, const pl_blocks *blocks, pl_layout *out) {
    *out = (pl_layout){.shape = pl_shape_of(a)};
    carver c = {.assignment = a,
                .settings = &a->settings,
                .model = &a->settings.model,
                .out = out,
                .device = {.base = blocks ? blocks->device : NULL, .size = SIZE_MAX},
                .host = {.base = blocks ? blocks->host : NULL, .size = SIZE_MAX}};

    take_host_tables(&c);
    take_offload_tables(&c);
    out->offloaded = blocks ? (char *)blocks->host + c.host.used : NULL;
    c.offloaded = (pl_arena){.base = out->offloaded, .size = SIZE_MAX};

    take_workspaces(&c);
    take_tables(&c);
    take_layers(&c);

    out->total_bytes = c.device.used;
    out->offloaded_bytes = c.offloaded.used;
    out->host_bytes = pl_add(c.host.used, c.offloaded.used);
}

const pl_placed_layer *pl_placed_layer_of(const pl_layout *l, const pl_shard *shard, uint32_t number) {
    if (number == PL_EMBEDDING_LAYER) return &l->layers[0];
    if (number == PL_HEAD_LAYER) return &l->layers[l->layer_count - 1];
    return pl_shard_has_layer(shard, number) ? &l->layers[1 + number - shard->layers.first] : NULL;
}
