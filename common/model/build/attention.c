/* attention.c: attention's rows in a model's tables. */
#include "common/model/build/sublayers.h"
#include "kernels/shape.h"

static void add_window(const pl_hparams *h, pl_model *m, pl_sublayer *s) {
    s->attention.window = h->window;
    s->pool = pl_add_pool(m, (pl_cache_pool){.keeps = PL_KEEPS_WINDOW, .window = h->window});
    if (h->window_theta == 0) return;
    const pl_rope rope = {.kind = PL_ROPE_PLAIN,
                          .theta = h->window_theta,
                          .partial_rotary_factor =
                              h->rope.kind == PL_ROPE_PROPORTIONAL ? 1 : h->rope.partial_rotary_factor,
                          .magnitude = 1,
                          .adjacent = h->rope.adjacent};
    s->rope = pl_add_rope(m, &rope, s->attention.head_size);
}

static uint32_t key_stride(const pl_sublayer *s) {
    return pl_key_stride(s->attention.head_size, s->attention.value_size);
}

/* A vector, or the rows of a matrix, that has each head's queries or keys. */
static pl_weight like_keys(const pl_sublayer *s, pl_role role, pl_axis axis, uint32_t rotary_pairs) {
    return (pl_weight){.role = role,
                       .rows = s->sizes[axis] * s->attention.head_size,
                       .split = PL_BY_ROWS,
                       .axis = axis,
                       .head_size = s->attention.head_size,
                       .head_stride = key_stride(s),
                       .rotary_pairs = rotary_pairs};
}

static pl_weight like_values(const pl_sublayer *s, pl_role role, pl_axis axis) {
    return (pl_weight){.role = role,
                       .rows = s->sizes[axis] * s->attention.value_size,
                       .split = PL_BY_ROWS,
                       .axis = axis,
                       .head_size = s->attention.value_size,
                       .head_stride = pl_stride_of_values(key_stride(s))};
}

/* Unless a norm spans the heads, they all share one gain for each dimension. */
static void add_head_norm(const pl_hparams *h, pl_model *m, pl_weight w, pl_merge merge) {
    if (!h->norms_across_heads) {
        w.rows = w.head_size;
        w.split = PL_COPIED;
        w.axis = PL_NO_AXIS;
    }
    w.merge = merge;
    w.addend = h->gain_offset;
    pl_add_weight(m, w);
}

static void add_projection(const pl_hparams *h, pl_model *m, pl_weight w, pl_merge merge) {
    w.cols = h->hidden;
    w.has_bias = h->qkv_bias;
    w.merge = merge;
    pl_add_weight(m, w);
}

static void add_inputs(const pl_hparams *h, pl_model *m, const pl_sublayer *s) {
    uint32_t pairs = h->rope.adjacent ? 0 : m->ropes[s->rope].pairs;
    if (h->head_norms) {
        add_head_norm(h, m, like_keys(s, PL_QUERY_NORM, PL_HEADS_AXIS, pairs), PL_ALONE);
        add_head_norm(h, m, like_keys(s, PL_KEY_NORM, PL_KV_HEADS_AXIS, pairs), PL_BELOW_PREVIOUS);
    }
    if (h->output_gate) add_projection(h, m, like_values(s, PL_OUTPUT_GATE, PL_HEADS_AXIS), PL_ALONE);
    add_projection(h, m, like_keys(s, PL_QUERY, PL_HEADS_AXIS, pairs), PL_ALONE);
    add_projection(h, m, like_keys(s, PL_KEY, PL_KV_HEADS_AXIS, pairs), PL_BELOW_PREVIOUS);
    if (!s->attention.keys_are_values)
        add_projection(h, m, like_values(s, PL_VALUE, PL_KV_HEADS_AXIS), PL_BELOW_PREVIOUS);
    if (h->output_gate) {
        PL_FUSE(m, PL_GATED_QUERY, h->heads, PL_QUERY, PL_OUTPUT_GATE);
    } else {
        PL_FUSE(m, PL_QKV, PL_MAX(h->qkv_chunks, 1U), PL_QUERY, PL_KEY, PL_VALUE);
    }
}

static void add_cache_scales(pl_model *m, const pl_sublayer *s) {
    pl_weight w = {.role = PL_KEY_SCALE,
                   .rows = s->sizes[PL_KV_HEADS_AXIS],
                   .split = PL_BY_ROWS,
                   .axis = PL_KV_HEADS_AXIS,
                   .scales_cache = true};
    pl_add_weight(m, w);
    w.role = PL_VALUE_SCALE;
    pl_add_weight(m, w);
    PL_FUSE(m, PL_KV_SCALE, 1, PL_KEY_SCALE, PL_VALUE_SCALE);
}

void pl_add_attention(const pl_hparams *h, pl_model *m, pl_layer *layer, bool windowed) {
    uint32_t kv_heads = windowed && h->window_kv_heads ? h->window_kv_heads : h->kv_heads;
    uint32_t head_size = windowed && h->window_head_size ? h->window_head_size : h->head_size;
    uint32_t value_size = h->value_size ? h->value_size : head_size;
    pl_sublayer *s =
        pl_add_sublayer(m, layer,
                        (pl_sublayer){.kind = PL_ATTENTION_SUBLAYER,
                                      .sizes = {[PL_HEADS_AXIS] = h->heads, [PL_KV_HEADS_AXIS] = kv_heads},
                                      .has_cache = true,
                                      .pool = PL_MAIN_POOL,
                                      .attention = {.head_size = head_size,
                                                    .value_size = value_size,
                                                    .scale = h->attention_scale,
                                                    .cap = h->score_cap,
                                                    .value_scale = h->value_scale > 0 ? h->value_scale : 1,
                                                    .query_growth = h->query_growth,
                                                    .growth_period = h->growth_period,
                                                    .keys_are_values = h->keys_are_values && !windowed,
                                                    .norms_values = h->norms_values,
                                                    .norms_across_heads = h->norms_across_heads}});
    if (windowed) add_window(h, m, s);
    s->input_norm = pl_add_norm(h, m, PL_ATTENTION_NORM);
    add_inputs(h, m, s);
    if (windowed ? h->window_sinks : h->full_sinks)
        pl_add_weight(
            m, (pl_weight){.role = PL_SINKS, .rows = h->heads, .split = PL_BY_ROWS, .axis = PL_HEADS_AXIS});
    pl_add_weight(m, (pl_weight){.role = PL_ATTENTION_OUT,
                                 .rows = h->hidden,
                                 .cols = h->heads * value_size,
                                 .has_bias = h->out_bias,
                                 .split = PL_BY_COLUMNS,
                                 .axis = PL_HEADS_AXIS,
                                 .head_size = value_size,
                                 .head_stride = pl_stride_of_values(key_stride(s))});
    s->output_norm = pl_add_post_norm(h, m, PL_ATTENTION_POST_NORM);
    add_cache_scales(m, s);
}
