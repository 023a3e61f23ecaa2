#include "common/layout/layout.h"

#include "common/base/size.h"

/* Memory pages that are pinned separately must not overlap. */
#define HOST_PAGE_BYTES ((size_t)65536)

typedef struct {
    const pl_settings *settings;
    const pl_shape *shape;
    const pl_shard *shard;
    void *sink;
    pl_arena device, host;
    size_t counted; /* of the device's arena, by count_new_bytes */
    size_t page_bytes;
} carver;

static uint32_t padded(uint32_t n) {
    return (uint32_t)pl_round_up(n, PL_MATRIX_UNIT);
}

pl_shape pl_shape_of(const pl_assignment *a) {
    const pl_settings *s = &a->settings;
    return (pl_shape){.device = s->device,
                      .dtype = s->dtype,
                      .kv_dtype = s->kv_dtype,
                      .ranks = s->ranks,
                      .threads = a->threads,
                      .gpu = s->gpu,
                      .layers = s->model.layers,
                      .hidden = s->model.hidden,
                      .heads = a->shard.heads.count,
                      .kv_heads = a->shard.kv_heads.count,
                      .head_stride = pl_head_stride(s->model.head_size),
                      .mlp_width = padded(a->shard.mlp.count),
                      .experts = s->model.experts,
                      .experts_used = s->model.experts_used,
                      .expert_width = padded(a->shard.expert.count),
                      .reorders = pl_any_reordered(&s->codings),
                      .gated = s->model.gated_mlp,
                      .vocab = s->model.vocab,
                      .vocab_stride = a->shard.vocab_stride,
                      .vocab_first = a->shard.vocab.first,
                      .vocab_count = a->shard.vocab.count,
                      .max_rows = s->max_rows,
                      .max_spans = s->max_spans};
}

size_t pl_matrix_bytes(const pl_shape *s, const pl_matrix *m) {
    if (m->rows == 0 || m->cols == 0) return 0;
    if (m->coding.bits) return pl_mul(m->rows / PL_CODE_LANES, m->panel_bytes);
    return pl_sizes_of(s->device)->matrix_bytes(m->dtype, m->rows, m->cols);
}

static size_t count_new_bytes(carver *c) {
    size_t bytes = c->device.used == SIZE_MAX ? SIZE_MAX : c->device.used - c->counted;
    c->counted = c->device.used;
    return bytes;
}

static float *take_vector(carver *c, bool present, uint32_t count) {
    if (c->settings->discards) return present ? c->sink : NULL;
    return pl_take(&c->device, present ? count : 0, sizeof(float));
}

/* A matrix's inputs: the rank's range of the tensor's `total`, and their number once padded. */
typedef struct {
    pl_range own;
    uint32_t total, cols;
    bool gaps; /* the padding is not all at the end */
} inputs;

/* Marks a matrix that needs `group_ids`, until it has its memory. */
#define IRREGULAR 0

static pl_matrix describe(const carver *c, uint32_t layer, pl_role role, uint32_t rows, inputs in) {
    pl_matrix m = {.dtype = c->shape->dtype, .rows = padded(rows), .cols = in.cols};
    pl_coding coding = pl_coding_of(&c->settings->codings, layer, role);
    if (!coding.bits || rows == 0 || in.cols == 0) return m;
    pl_range covered = coding.reordered ? (pl_range){0, in.total} : in.own;
    m.coding = coding;
    m.first_group = covered.first / coding.group;
    if (pl_is_nested(coding)) m.first_group -= m.first_group % (1U << pl_nest_shift(coding));
    m.groups = (uint32_t)pl_ceil_div(covered.first + covered.count, coding.group) - m.first_group;
    m.phase = covered.first - m.first_group * coding.group;
    bool regular =
        !in.gaps && __builtin_popcount(coding.group) == 1 && (coding.group | m.phase) % PL_CODE_CHUNK == 0;
    m.group_shift = coding.reordered ? IRREGULAR
                    : m.groups == 1  ? 31
                    : regular        ? (uint32_t)__builtin_ctz(coding.group)
                                     : IRREGULAR;
    pl_arrange_codes(&m);
    return m;
}

static inputs hidden_inputs(const carver *c) {
    return (inputs){{0, c->shape->hidden}, c->shape->hidden, c->shape->hidden, false};
}

static void describe_layer(const carver *c, uint32_t layer, pl_matrix matrices[PL_LAYER_LINEARS]) {
    const pl_shape *s = c->shape;
    const pl_model *m = &c->settings->model;
    const pl_codings *codings = &c->settings->codings;
    for (int part = 2, end = 3; part >= 0; part--) {
        bool begins =
            part == 0 || codings->of[layer][PL_QUERY + part] != codings->of[layer][PL_QUERY + part - 1];
        uint32_t heads = begins ? pl_first_head(s, end) - pl_first_head(s, part) : 0;
        matrices[PL_QKV_LINEAR + part] =
            describe(c, layer, PL_QUERY + part, heads * s->head_stride, hidden_inputs(c));
        if (begins) end = part;
    }
    pl_range heads = {c->shard->heads.first * m->head_size, c->shard->heads.count * m->head_size};
    inputs mixed = {heads, m->heads * m->head_size, pl_query_width(s), m->head_size != s->head_stride};
    matrices[PL_OUT_LINEAR] = describe(c, layer, PL_ATTENTION_OUT, s->hidden, mixed);
    matrices[PL_UP_LINEAR] = describe(c, layer, PL_UP, pl_up_width(s), hidden_inputs(c));
    matrices[PL_DOWN_LINEAR] =
        describe(c, layer, PL_DOWN, s->hidden, (inputs){c->shard->mlp, m->mlp_width, s->mlp_width, false});

    /* A rank with no part of the experts has no use for the routing. */
    matrices[PL_ROUTER_LINEAR] =
        describe(c, layer, PL_ROUTER, s->expert_width ? s->experts : 0, hidden_inputs(c));
    matrices[PL_ROUTER_LINEAR].dtype = PL_F32; /* rounding would change choices that are close */
    matrices[PL_EXPERT_UP_LINEAR] =
        describe(c, layer, PL_EXPERT_UP, s->experts * 2 * s->expert_width, hidden_inputs(c));
    matrices[PL_EXPERT_DOWN_LINEAR] =
        describe(c, layer, PL_EXPERT_DOWN, s->experts * s->hidden,
                 (inputs){c->shard->expert, m->expert_width, s->expert_width, false});
}

/* `place` is where it is to be, or NULL for memory of its own. Its tables always stay on the device. */
static void give_memory(carver *c, pl_matrix *m, uint32_t stacked, void *const *place) {
    size_t bytes = pl_matrix_bytes(c->shape, m);
    if (c->settings->discards) place = &c->sink;
    if (bytes > 0) m->data = place ? *place : pl_take(&c->device, 1, bytes);
    size_t entries = (size_t)m->cols * (m->coding.reordered ? stacked : 1);
    m->group_ids = pl_take(&c->device, m->coding.bits && m->group_shift == IRREGULAR ? entries : 0,
                           sizeof *m->group_ids);
    m->order = pl_take(&c->device, m->coding.reordered ? entries : 0, sizeof *m->order);
}

static pl_matrix take_matrix(carver *c, pl_role role, uint32_t rows) {
    pl_matrix m = describe(c, 0, role, rows, hidden_inputs(c));
    give_memory(c, &m, 1, NULL);
    return m;
}

static pl_norm take_norm(carver *c) {
    pl_norm norm = {.gain = take_vector(c, true, c->shape->hidden)};
    norm.bias = take_vector(c, c->settings->model.norm == PL_LAYER_NORM, c->shape->hidden);
    return norm;
}

/* Spreads `chosen` of the layers evenly, so that their copies overlap the others' work. */
static bool among(uint32_t layer, uint32_t chosen, uint32_t layers) {
    return (layer + 1) * chosen / layers > layer * chosen / layers;
}

/* Where offloaded layers visit. */
typedef struct {
    void *matrices[PL_LAYER_LINEARS];
    void *kv;
} visiting_place;

static void take_visiting_matrices(carver *c, visiting_place *place) {
    size_t most[PL_LAYER_LINEARS] = {0};
    for (uint32_t layer = 0; layer < c->settings->model.layers; layer++) {
        pl_matrix matrices[PL_LAYER_LINEARS];
        describe_layer(c, layer, matrices);
        for (int i = 0; i < PL_LAYER_LINEARS; i++)
            most[i] = PL_MAX(most[i], pl_matrix_bytes(c->shape, &matrices[i]));
    }
    for (int i = 0; i < PL_LAYER_LINEARS; i++) place->matrices[i] = pl_take(&c->device, 1, most[i]);
}

static void take_layer_weights(carver *c, uint32_t number, const visiting_place *place, pl_arena *homes,
                               pl_layer *layer) {
    const pl_model *m = &c->settings->model;
    pl_matrix matrices[PL_LAYER_LINEARS];
    describe_layer(c, number, matrices);
    for (int i = 0; i < PL_LAYER_LINEARS; i++) {
        pl_matrix *matrix = &matrices[i];
        bool has_bias = i < PL_OUT_LINEAR    ? m->qkv_bias
                        : i == PL_OUT_LINEAR ? m->out_bias
                                             : i <= PL_DOWN_LINEAR && m->mlp_bias;
        give_memory(c, matrix, i >= PL_EXPERT_UP_LINEAR ? m->experts : 1,
                    layer->weights_offloaded ? &place->matrices[i] : NULL);
        layer->linears[i] = (pl_linear){*matrix, take_vector(c, has_bias, matrix->rows)};
        if (layer->weights_offloaded)
            layer->matrix_homes[i] = pl_take(homes, 1, pl_matrix_bytes(c->shape, matrix));
    }
    layer->attention_norm = take_norm(c);
    if (!m->parallel_block) layer->mlp_norm = take_norm(c);
    layer->attention_post_gain = take_vector(c, m->post_norms, m->hidden);
    layer->mlp_post_gain = take_vector(c, m->post_norms, m->hidden);
    layer->head_gains = take_vector(c, m->head_norms, 2 * c->shape->head_stride);
}

static pl_page_kind pages_of_layer(const pl_settings *s, uint32_t layer) {
    return s->model.windowed[layer] && s->window_page_count > 0 ? PL_WINDOW_PAGES : PL_MAIN_PAGES;
}

static uint32_t most_visiting_pages(const pl_settings *s) {
    uint32_t most = 0;
    for (uint32_t l = 0; l < s->model.layers; l++)
        if (among(l, s->offloaded_kv_layers, s->model.layers))
            most = PL_MAX(most, pl_pages_of(s, pages_of_layer(s, l)));
    return most;
}

static void take_layers(carver *c, pl_arena *homes, pl_layout *out) {
    const pl_settings *s = c->settings;
    visiting_place places[2] = {0};
    for (size_t i = 0; i < PL_COUNT(places); i++) {
        if (s->offloaded_weight_layers > 0) take_visiting_matrices(c, &places[i]);
        out->weights_bytes = pl_add(out->weights_bytes, count_new_bytes(c));
        places[i].kv = pl_take(&c->device, most_visiting_pages(s), c->page_bytes);
        out->kv_bytes = pl_add(out->kv_bytes, count_new_bytes(c));
    }
    for (uint32_t l = 0, visitors = 0; l < s->model.layers; l++) {
        pl_layer layer = {.window = s->model.windowed[l] ? s->model.window : 0,
                          .pages = pages_of_layer(s, l),
                          .weights_offloaded = among(l, s->offloaded_weight_layers, s->model.layers),
                          .kv_offloaded = among(l, s->offloaded_kv_layers, s->model.layers)};
        const visiting_place *place = &places[visitors % 2];
        visitors += layer.weights_offloaded || layer.kv_offloaded;

        take_layer_weights(c, l, place, homes, &layer);
        out->weights_bytes = pl_add(out->weights_bytes, count_new_bytes(c));

        uint32_t count = pl_pages_of(s, layer.pages);
        void *pages = pl_take(layer.kv_offloaded ? homes : &c->device, count, c->page_bytes);
        layer.kv = (pl_kv){layer.kv_offloaded ? place->kv : pages, count};
        layer.kv_home = layer.kv_offloaded ? pages : NULL;
        out->kv_bytes = pl_add(out->kv_bytes, count_new_bytes(c));
        if (out->layers) out->layers[l] = layer;
    }
}

static void take_outer_weights(carver *c, uint32_t rank, pl_layout *out) {
    const pl_model *m = &c->settings->model;
    out->embedding = take_matrix(c, PL_EMBEDDING, c->shape->vocab_count);
    /* The ranks' embeddings are summed, so one of them adds the positions. */
    out->positions = take_matrix(c, PL_POSITIONS, m->learned_positions && rank == 0 ? m->max_positions : 0);
    out->head.matrix = m->tied_head ? out->embedding : take_matrix(c, PL_HEAD, c->shape->vocab_count);
    out->head.bias = take_vector(c, m->head_bias, out->head.matrix.rows);
    out->final_norm = take_norm(c);
    out->frequencies = take_vector(c, true, PL_ROPE_TABLES * pl_rope_pairs(m));
    out->weights_bytes = count_new_bytes(c);
}

static void take_workspaces(carver *c, pl_layout *out) {
    const pl_shape *s = c->shape;
    pl_arena *a = &c->device;
    size_t start = a->used;
    size_t value_bytes = pl_dtype_bytes(pl_activation_dtype(s));
    pl_workspace_part *part = out->workspaces;

    out->residual = pl_take(a, s->max_rows, s->hidden * sizeof(float));
    out->normed = pl_take(a, s->max_rows, s->hidden * value_bytes);
    out->delta = pl_take(a, s->max_rows, s->hidden * value_bytes);
    out->query = pl_take(a, s->max_rows, pl_query_width(s) * value_bytes);
    out->mixed = pl_take(a, s->max_rows, pl_query_width(s) * value_bytes);
    out->expanded = pl_take(a, s->max_rows, s->mlp_width * value_bytes);
    size_t angles_bytes = sizeof(float) * 2 * pl_rope_pairs(&c->settings->model);
    out->angles = pl_take(a, s->max_rows, angles_bytes);
    out->window_angles = pl_take(a, c->settings->model.window_theta > 0 ? s->max_rows : 0, angles_bytes);
    *part++ = (pl_workspace_part){"activations", count_new_bytes(c)};

    out->logits = pl_take(a, pl_mul(s->ranks, s->max_spans), s->vocab_stride * sizeof(float));
    *part++ = (pl_workspace_part){"logits", count_new_bytes(c)};

    out->scratch = pl_take(a, 1, pl_sizes_of(s->device)->scratch_bytes(s));
    *part++ = (pl_workspace_part){"kernel scratch", count_new_bytes(c)};

    pl_batch_size limit = pl_batch_limit(s->max_rows, s->max_spans, c->settings->max_model_len);
    pl_batch_carve(a, &limit, &out->batch);
    if (c->settings->window_page_count > 0) pl_batch_carve_windows(a, &limit, &out->batch);
    *part++ = (pl_workspace_part){"step tables", count_new_bytes(c)};

    out->landing = pl_take(a, 1, c->settings->landing_bytes);
    if (c->settings->landing_bytes > 0) *part = (pl_workspace_part){"loading", count_new_bytes(c)};
    out->workspace_bytes = a->used - start;
}

/* Codes are smaller than dense weights, and a reordered matrix has the factors of every rank's groups. */
static void take_sink(carver *c, pl_layout *out) {
    const pl_shape *s = c->shape;
    size_t row_bytes =
        pl_widest_input(s) * sizeof(float) + (s->reorders ? pl_most_columns(&c->settings->model) : 0) + 16;
    size_t vector_bytes =
        PL_MAX(PL_MAX(pl_qkv_width(s), pl_up_width(s)), PL_MAX(s->hidden, s->vocab_stride)) * sizeof(float);
    c->sink = pl_take(&c->device, 1, PL_MAX(PL_SINK_ROWS * row_bytes, vector_bytes));
    out->landing = pl_take(&c->device, 1, c->settings->landing_bytes);
}

static void take_offload_tables(carver *c, pl_layout *out) {
    const pl_settings *s = c->settings;
    if (s->offloaded_kv_layers > 0) out->page_marks = pl_take(&c->host, s->page_count, 1);
    for (pl_page_kind kind = 0; kind < PL_PAGE_KINDS && s->offloaded_kv_layers > 0; kind++) {
        out->pages_read[kind] = pl_take(&c->host, (pl_pages_of(s, kind) + 1) / 2, sizeof(pl_range));
        out->pages_written[kind] = pl_take(&c->host, (pl_pages_of(s, kind) + 1) / 2, sizeof(pl_range));
    }
    if (s->offloaded_kv_layers + s->offloaded_weight_layers > 0) {
        c->host.used = pl_round_up(c->host.used, HOST_PAGE_BYTES);
        out->bounce = pl_take(&c->host, 1, PL_BOUNCE_BYTES);
        c->host.used = pl_round_up(c->host.used, HOST_PAGE_BYTES);
    }
}

void pl_lay_out(const pl_assignment *a, const pl_blocks *blocks, pl_layout *out) {
    const pl_settings *s = &a->settings;
    *out = (pl_layout){.shape = pl_shape_of(a)};
    carver c = {.settings = s,
                .shape = &out->shape,
                .shard = &a->shard,
                .device = {.base = blocks ? blocks->device : NULL, .size = SIZE_MAX},
                .host = {.base = blocks ? blocks->host : NULL, .size = SIZE_MAX},
                .page_bytes = pl_sizes_of(s->device)->page_bytes(&out->shape)};

    out->layers = pl_take(&c.host, s->model.layers, sizeof *out->layers);
    out->table_room =
        pl_take(&c.host, pl_any_coded(&s->codings) ? 4 : 0, pl_most_columns(&s->model) * sizeof(uint32_t));
    take_offload_tables(&c, out);
    out->homes = blocks ? (char *)blocks->host + c.host.used : NULL;
    pl_arena homes = {.base = out->homes, .size = SIZE_MAX};

    (s->discards ? take_sink : take_workspaces)(&c, out);
    take_outer_weights(&c, a->rank, out);
    out->page_tokens = pl_take(&c.device, s->page_count, PL_PAGE_TOKENS * sizeof(int32_t));
    out->kv_bytes = count_new_bytes(&c);
    take_layers(&c, &homes, out);

    out->total_bytes = c.device.used;
    out->offloaded_bytes = homes.used;
    out->host_bytes = pl_add(c.host.used, homes.used);
}
