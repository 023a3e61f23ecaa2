/* build.c: writes a model's tables from its hyperparameters. Each kind of sublayer has one function here,
 * which lists its sizes and its weights. */
#include <string.h>

#include "common/model/hparams.h"

/* The weights that are added next belong to it. */
static pl_sublayer *add_sublayer(pl_model *m, pl_layer *layer, pl_sublayer s) {
    PL_ASSERT(m->sublayer_count < PL_MAX_SUBLAYERS && layer->count < PL_MAX_SUBLAYERS_IN_LAYER);
    s.sizes[PL_NO_AXIS] = 1;
    s.first_weight = m->weight_count;
    layer->sublayers[layer->count++] = (uint8_t)m->sublayer_count;
    m->sublayers[m->sublayer_count] = s;
    return &m->sublayers[m->sublayer_count++];
}

static void add_weight(pl_model *m, pl_weight w) {
    PL_ASSERT(m->weight_count < PL_MAX_WEIGHTS);
    m->weights[m->weight_count++] = w;
    m->sublayers[m->sublayer_count - 1].weight_count++;
}

static pl_role add_input_norm(const pl_hparams *h, pl_model *m, pl_role role) {
    add_weight(m, (pl_weight){.role = role,
                              .rows = h->hidden,
                              .has_bias = h->norm == PL_LAYER_NORM,
                              .addend = h->gain_offset});
    return role;
}

static pl_role add_output_norm(const pl_hparams *h, pl_model *m, pl_role role) {
    if (!h->post_norms) return PL_NO_ROLE;
    add_weight(m, (pl_weight){.role = role, .rows = h->hidden, .addend = h->gain_offset});
    return role;
}

static void add_embedding(const pl_hparams *h, pl_model *m) {
    uint32_t positions = h->learned_positions ? h->max_positions : 0;
    add_sublayer(m, &m->embedding,
                 (pl_sublayer){.kind = PL_EMBEDDING_SUBLAYER,
                               .sizes = {[PL_VOCAB_AXIS] = h->vocab, [PL_POSITIONS_AXIS] = positions},
                               .embedding = {.scaled = h->scales_embedding}});
    add_weight(m, (pl_weight){.role = PL_EMBEDDING,
                              .rows = h->vocab,
                              .cols = h->hidden,
                              .split = PL_BY_ROWS,
                              .axis = PL_VOCAB_AXIS});
    if (h->learned_positions)
        add_weight(m, (pl_weight){.role = PL_POSITIONS,
                                  .rows = positions,
                                  .cols = h->hidden,
                                  .split = PL_BY_ROWS,
                                  .axis = PL_POSITIONS_AXIS});
}

static void add_head(const pl_hparams *h, pl_model *m) {
    pl_sublayer *s = add_sublayer(m, &m->head,
                                  (pl_sublayer){.kind = PL_HEAD_SUBLAYER,
                                                .sizes = {[PL_VOCAB_AXIS] = h->vocab},
                                                .head = {.cap = h->logit_cap}});
    s->input_norm = add_input_norm(h, m, PL_FINAL_NORM);
    add_weight(m, (pl_weight){.role = PL_HEAD,
                              .rows = h->vocab,
                              .cols = h->hidden,
                              .has_bias = h->head_bias,
                              .tied = h->tied_head,
                              .split = PL_BY_ROWS,
                              .axis = PL_VOCAB_AXIS});
}

static uint32_t add_rope(const pl_hparams *h, pl_model *m, const pl_rope *rope) {
    PL_ASSERT(m->rope_count < PL_MAX_ROPES);
    m->ropes[m->rope_count].rope = *rope;
    m->ropes[m->rope_count].pairs = pl_rope_pairs(rope, h->head_size);
    return m->rope_count++;
}

static uint32_t add_pool(pl_model *m, pl_cache_pool pool) {
    PL_ASSERT(m->pool_count < PL_MAX_POOLS);
    m->pools[m->pool_count] = pool;
    return m->pool_count++;
}

static void add_window(const pl_hparams *h, pl_model *m, pl_sublayer *s) {
    s->attention.window = h->window;
    s->pool = add_pool(m, (pl_cache_pool){.keeps = PL_KEEPS_WINDOW, .window = h->window});
    if (h->window_theta > 0)
        s->rope = add_rope(h, m,
                           &(pl_rope){.kind = PL_ROPE_PLAIN,
                                      .theta = h->window_theta,
                                      .partial_rotary_factor = h->rope.partial_rotary_factor,
                                      .magnitude = 1,
                                      .adjacent = h->rope.adjacent});
}

/* Some rows of each head, for the query, the key or the value. */
static pl_weight projection(const pl_hparams *h, pl_role role, pl_axis axis, uint32_t rotary_pairs) {
    return (pl_weight){.role = role,
                       .rows = (axis == PL_HEADS_AXIS ? h->heads : h->kv_heads) * h->head_size,
                       .cols = h->hidden,
                       .has_bias = h->qkv_bias,
                       .fused_role = PL_QKV,
                       .split = PL_BY_ROWS,
                       .axis = axis,
                       .head_size = h->head_size,
                       .rotary_pairs = rotary_pairs,
                       .merge = role == PL_QUERY ? PL_ALONE : PL_BELOW_PREVIOUS};
}

/* One gain for each of a head's dimensions, which all heads share. */
static pl_weight head_norm(const pl_hparams *h, pl_role role, pl_merge merge, uint32_t rotary_pairs) {
    return (pl_weight){.role = role,
                       .rows = h->head_size,
                       .head_size = h->head_size,
                       .rotary_pairs = rotary_pairs,
                       .merge = merge,
                       .addend = h->gain_offset};
}

static pl_weight cache_scale(const pl_hparams *h, pl_role role) {
    return (pl_weight){.role = role,
                       .rows = h->kv_heads,
                       .fused_role = PL_KV_SCALE,
                       .split = PL_BY_ROWS,
                       .axis = PL_KV_HEADS_AXIS,
                       .scales_cache = true};
}

static void add_attention(const pl_hparams *h, pl_model *m, pl_layer *layer, bool windowed) {
    pl_sublayer *s = add_sublayer(
        m, layer,
        (pl_sublayer){
            .kind = PL_ATTENTION_SUBLAYER,
            .sizes = {[PL_HEADS_AXIS] = h->heads, [PL_KV_HEADS_AXIS] = h->kv_heads},
            .has_cache = true,
            .pool = PL_MAIN_POOL,
            .attention = {.head_size = h->head_size, .scale = h->attention_scale, .cap = h->score_cap}});
    if (windowed) add_window(h, m, s);
    uint32_t pairs = h->rope.adjacent ? 0 : pl_rope_pairs(&h->rope, h->head_size);

    s->input_norm = add_input_norm(h, m, PL_ATTENTION_NORM);
    if (h->head_norms) {
        add_weight(m, head_norm(h, PL_QUERY_NORM, PL_ALONE, pairs));
        add_weight(m, head_norm(h, PL_KEY_NORM, PL_BELOW_PREVIOUS, pairs));
    }
    add_weight(m, projection(h, PL_QUERY, PL_HEADS_AXIS, pairs));
    add_weight(m, projection(h, PL_KEY, PL_KV_HEADS_AXIS, pairs));
    add_weight(m, projection(h, PL_VALUE, PL_KV_HEADS_AXIS, 0));
    add_weight(m, (pl_weight){.role = PL_ATTENTION_OUT,
                              .rows = h->hidden,
                              .cols = h->heads * h->head_size,
                              .has_bias = h->out_bias,
                              .split = PL_BY_COLUMNS,
                              .axis = PL_HEADS_AXIS,
                              .head_size = h->head_size});
    s->output_norm = add_output_norm(h, m, PL_ATTENTION_POST_NORM);
    add_weight(m, cache_scale(h, PL_KEY_SCALE));
    add_weight(m, cache_scale(h, PL_VALUE_SCALE));
}

typedef struct {
    pl_role gate, up, gate_up, down; /* there may be no gate */
    uint32_t width;
    bool has_bias, stacked;
} feed_forward;

static void add_feed_forward(const pl_hparams *h, pl_model *m, feed_forward f) {
    pl_weight w = {.role = f.gate,
                   .rows = f.width,
                   .cols = h->hidden,
                   .has_bias = f.has_bias,
                   .stacked = f.stacked,
                   .split = PL_BY_ROWS,
                   .axis = PL_WIDTH_AXIS};
    if (f.gate != PL_NO_ROLE) {
        w.fused_role = f.gate_up;
        add_weight(m, w);
        w.merge = PL_BETWEEN_PREVIOUS;
    }
    w.role = f.up;
    add_weight(m, w);
    add_weight(m, (pl_weight){.role = f.down,
                              .rows = h->hidden,
                              .cols = f.width,
                              .has_bias = f.has_bias,
                              .stacked = f.stacked,
                              .split = PL_BY_COLUMNS,
                              .axis = PL_WIDTH_AXIS});
}

static pl_sublayer *add_mlp(const pl_hparams *h, pl_model *m, pl_layer *layer, uint32_t width) {
    pl_sublayer *s = add_sublayer(m, layer,
                                  (pl_sublayer){.kind = PL_MLP_SUBLAYER,
                                                .sizes = {[PL_WIDTH_AXIS] = width},
                                                .mlp = {.activation = h->activation, .gated = h->gated_mlp}});
    if (!h->parallel_block) s->input_norm = add_input_norm(h, m, PL_MLP_NORM);
    add_feed_forward(h, m,
                     (feed_forward){.gate = h->gated_mlp ? PL_GATE : PL_NO_ROLE,
                                    .up = PL_UP,
                                    .gate_up = PL_GATE_UP,
                                    .down = PL_DOWN,
                                    .width = width,
                                    .has_bias = h->mlp_bias});
    return s;
}

/* The shared experts are one MLP, which comes first and has the norm that both read. */
static pl_sublayer *add_experts(const pl_hparams *h, pl_model *m, pl_layer *layer) {
    if (h->shared_experts_width > 0) add_mlp(h, m, layer, h->shared_experts_width)->joins_next = true;
    pl_sublayer *s = add_sublayer(
        m, layer,
        (pl_sublayer){.kind = PL_EXPERTS_SUBLAYER,
                      .sizes = {[PL_EXPERTS_AXIS] = h->experts, [PL_WIDTH_AXIS] = h->expert_width},
                      .experts = {.activation = h->activation,
                                  .used = h->experts_used,
                                  .renormalises = h->renormalises,
                                  .epsilon = h->routing_epsilon}});
    if (h->shared_experts_width == 0) s->input_norm = add_input_norm(h, m, PL_MLP_NORM);
    /* Rounding the router would change choices that are close. */
    add_weight(m, (pl_weight){.role = PL_ROUTER,
                              .rows = h->experts,
                              .cols = h->hidden,
                              .split = PL_COPIED,
                              .axis = PL_WIDTH_AXIS,
                              .full_precision = true});
    add_feed_forward(h, m,
                     (feed_forward){.gate = PL_EXPERT_GATE,
                                    .up = PL_EXPERT_UP,
                                    .gate_up = PL_EXPERT_GATE_UP,
                                    .down = PL_EXPERT_DOWN,
                                    .width = h->expert_width,
                                    .stacked = true});
    return s;
}

static void append(pl_layer *layer, const pl_layer *part) {
    PL_ASSERT(layer->count + part->count <= PL_MAX_SUBLAYERS_IN_LAYER);
    memcpy(layer->sublayers + layer->count, part->sublayers, part->count);
    layer->count += part->count;
}

/* Each variant of a layer's two halves enters the tables when a layer first needs it. */
static void add_layers(const pl_hparams *h, pl_model *m) {
    pl_layer full_attention = {0}, windowed_attention = {0}, second_half = {0};
    for (m->layer_count = 0; m->layer_count < h->layers; m->layer_count++) {
        bool windowed = h->windowed[m->layer_count];
        pl_layer *attention = windowed ? &windowed_attention : &full_attention;
        if (attention->count == 0) add_attention(h, m, attention, windowed);
        if (second_half.count == 0) {
            pl_sublayer *last =
                h->experts ? add_experts(h, m, &second_half) : add_mlp(h, m, &second_half, h->mlp_width);
            last->output_norm = add_output_norm(h, m, PL_MLP_POST_NORM);
        }
        append(&m->layers[m->layer_count], attention);
        append(&m->layers[m->layer_count], &second_half);
    }
}

void pl_model_build(const pl_hparams *h, pl_model *m) {
    *m = (pl_model){.hidden = h->hidden,
                    .vocab = h->vocab,
                    .max_positions = h->max_positions,
                    .norm = h->norm,
                    .norm_epsilon = h->norm_epsilon};
    add_pool(m, (pl_cache_pool){.keeps = PL_KEEPS_EVERY_TOKEN});
    if (h->rope.kind != PL_ROPE_NONE) add_rope(h, m, &h->rope);
    add_embedding(h, m);
    add_layers(h, m);
    add_head(h, m);
}
