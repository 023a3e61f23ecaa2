#include "common/layout/shape.h"

#include "common/layout/placed_weight.h"

_Static_assert(PL_MAX_SHAPES >= PL_MAX_SUBLAYERS, "each sublayer may have a shape of its own");

pl_attention_shape pl_attention_shape_of(const pl_sublayer *s, const pl_range *ranges) {
    uint32_t stride = pl_key_stride(s->attention.head_size, s->attention.value_size),
             value_stride = pl_stride_of_values(stride);
    return (pl_attention_shape){.heads = ranges[PL_HEADS_AXIS].count,
                                .kv_heads = ranges[PL_KV_HEADS_AXIS].count,
                                .head_stride = stride,
                                .value_stride = value_stride < stride ? value_stride : 0,
                                .norms_across = s->attention.norms_across_heads,
                                .keys_are_values = s->attention.keys_are_values};
}

pl_recurrent_shape pl_recurrent_shape_of(const pl_sublayer *s, const pl_range *ranges) {
    return (pl_recurrent_shape){.rule = s->recurrent.rule,
                                .heads = ranges[PL_RECURRENT_HEADS_AXIS].count,
                                .groups = ranges[PL_GROUPS_AXIS].count,
                                .key_size = s->recurrent.key_size,
                                .value_size = s->recurrent.value_size,
                                .tiled = s->recurrent.tiled,
                                .first_head = s->recurrent.tiled ? ranges[PL_RECURRENT_HEADS_AXIS].first : 0};
}

pl_mlp_shape pl_mlp_shape_of(const pl_sublayer *s, const pl_range *ranges) {
    return (pl_mlp_shape){.width = pl_padded(ranges[PL_WIDTH_AXIS].count), .gated = s->mlp.gated};
}

pl_experts_shape pl_experts_shape_of(const pl_sublayer *s, const pl_range *ranges) {
    return (pl_experts_shape){.count = ranges[PL_EXPERTS_AXIS].count,
                              .used = s->experts.used,
                              .width = pl_padded(ranges[PL_WIDTH_AXIS].count),
                              .ungated = !s->experts.gated,
                              .latent = s->experts.latent};
}

uint32_t pl_spare_width(const pl_model *m, const pl_sublayer *s, const pl_range *ranges) {
    uint32_t width = s->input_gain != PL_NO_ROLE ? m->hidden : 0;
    if (pl_sublayer_weight(m, s, PL_ROUTER_NORM)) width += m->hidden;
    if (s->kind == PL_ATTENTION_SUBLAYER) {
        const pl_attention_shape shape = pl_attention_shape_of(s, ranges);
        if (shape.norms_across) width += pl_qkv_width(&shape);
        if (pl_sublayer_weight(m, s, PL_OUTPUT_GATE)) width += pl_attended_width(&shape);
    }
    if (s->kind == PL_EXPERTS_SUBLAYER) width += 2 * s->experts.latent;
    if (s->kind == PL_RECURRENT_SUBLAYER) {
        const pl_recurrent_shape shape = pl_recurrent_shape_of(s, ranges);
        width += pl_channels(&shape) + pl_recurrent_width(&shape) + 2 * pl_padded(shape.heads);
    }
    return width;
}

static void add_sublayer(pl_shape *shape, const pl_sublayer *s, const pl_range *ranges) {
    switch (s->kind) {
    case PL_EMBEDDING_SUBLAYER: break;
    case PL_ATTENTION_SUBLAYER: pl_shape_add_attention(shape, pl_attention_shape_of(s, ranges)); break;
    case PL_RECURRENT_SUBLAYER: pl_shape_add_recurrent(shape, pl_recurrent_shape_of(s, ranges)); break;
    case PL_MLP_SUBLAYER: pl_shape_add_mlp(shape, pl_mlp_shape_of(s, ranges)); break;
    case PL_EXPERTS_SUBLAYER: pl_shape_add_experts(shape, pl_experts_shape_of(s, ranges)); break;
    case PL_HEAD_SUBLAYER:
        shape->vocab_first = ranges[PL_VOCAB_AXIS].first;
        shape->vocab_count = ranges[PL_VOCAB_AXIS].count;
        break;
    }
}

/* Whether a matrix's size does not follow from its sublayer's shape. */
static bool is_projection(const pl_sublayer *s, const pl_weight *w) {
    return s->kind == PL_RECURRENT_SUBLAYER || w->role == PL_OUTPUT_GATE || w->role == PL_TO_LATENT ||
           w->role == PL_FROM_LATENT;
}

static void note_matrices(pl_shape *shape, const pl_assignment *a, uint32_t layer, const pl_sublayer *s) {
    pl_placed_weight placed[PL_MAX_WEIGHTS];
    pl_describe_weights(a, layer, s, placed);
    for (uint32_t i = 0; i < s->weight_count; i++) {
        const pl_weight *w = &a->settings.model.weights[s->first_weight + i];
        const pl_matrix *m = &placed[i].matrix;
        if (pl_is_vector(w) || w->stacked || w->full_precision || m->rows == 0 || m->cols == 0) continue;
        if (is_projection(s, w))
            pl_shape_add_projection(shape, (pl_projection_shape){.outputs = m->rows, .inputs = m->cols});
        if (!m->coding.bits) shape->all_layers_coded = false;
        if (shape->gpu.fp8_products && shape->coded) shape->unused_scalings[pl_fp8_scaling_of(m)] = false;
    }
}

pl_shape pl_shape_of(const pl_assignment *a) {
    const pl_settings *s = &a->settings;
    const pl_model *m = &s->model;
    pl_shape shape = {.device = s->device,
                      .dtype = s->dtype,
                      .kv_dtype = s->kv_dtype,
                      .ranks = s->ranks,
                      .threads = a->threads,
                      .gpu = s->gpu,
                      .coded = pl_any_coded(&s->codings),
                      .reorders = pl_any_reordered(&s->codings),
                      .hidden = m->hidden,
                      .vocab = m->vocab,
                      .vocab_stride = a->shard.vocab_stride,
                      .max_rows = s->max_rows,
                      .max_spans = s->max_spans};
    shape.all_layers_coded = shape.coded && s->device == PL_CUDA;
    for (pl_fp8_scaling i = 0; i < PL_FP8_SCALINGS; i++)
        shape.unused_scalings[i] = s->gpu.fp8_products || i != PL_FP8_NEVER;
    PL_FOR_EACH_LAYER(number, m) {
        if (!pl_shard_has_layer(&a->shard, number)) continue;
        const pl_layer *layer = pl_layer_at(m, number);
        for (const uint8_t *index = layer->sublayers; index < layer->sublayers + layer->count; index++) {
            add_sublayer(&shape, &m->sublayers[*index], a->shard.ranges[*index]);
            if (!pl_is_outer_layer(number)) note_matrices(&shape, a, number, &m->sublayers[*index]);
        }
    }
    return shape;
}

size_t pl_sublayer_page_bytes(const pl_shape *shape, const pl_sublayer *s, const pl_range *ranges) {
    if (!s->has_cache) return 0;
    if (s->kind == PL_RECURRENT_SUBLAYER) {
        const pl_recurrent_shape recurrent = pl_recurrent_shape_of(s, ranges);
        return pl_state_bytes(&recurrent);
    }
    const pl_attention_shape attention = pl_attention_shape_of(s, ranges);
    return pl_sizes_of(shape->device)->page_bytes(shape->kv_dtype, &attention);
}
