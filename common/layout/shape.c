#include "common/layout/shape.h"

#include "common/layout/placed_weight.h"

_Static_assert(PL_MAX_SHAPES >= PL_MAX_SUBLAYERS, "each sublayer may have a shape of its own");

pl_attention_shape pl_attention_shape_of(const pl_sublayer *s, const pl_range *ranges) {
    return (pl_attention_shape){.heads = ranges[PL_HEADS_AXIS].count,
                                .kv_heads = ranges[PL_KV_HEADS_AXIS].count,
                                .head_stride = pl_head_stride(s->attention.head_size)};
}

pl_mlp_shape pl_mlp_shape_of(const pl_sublayer *s, const pl_range *ranges) {
    return (pl_mlp_shape){.width = pl_padded(ranges[PL_WIDTH_AXIS].count), .gated = s->mlp.gated};
}

pl_experts_shape pl_experts_shape_of(const pl_sublayer *s, const pl_range *ranges) {
    return (pl_experts_shape){.count = ranges[PL_EXPERTS_AXIS].count,
                              .used = s->experts.used,
                              .width = pl_padded(ranges[PL_WIDTH_AXIS].count)};
}

static void add_sublayer(pl_shape *shape, const pl_sublayer *s, const pl_range *ranges) {
    switch (s->kind) {
    case PL_EMBEDDING_SUBLAYER: break;
    case PL_ATTENTION_SUBLAYER: pl_shape_add_attention(shape, pl_attention_shape_of(s, ranges)); break;
    case PL_MLP_SUBLAYER: pl_shape_add_mlp(shape, pl_mlp_shape_of(s, ranges)); break;
    case PL_EXPERTS_SUBLAYER: pl_shape_add_experts(shape, pl_experts_shape_of(s, ranges)); break;
    case PL_HEAD_SUBLAYER:
        shape->vocab_first = ranges[PL_VOCAB_AXIS].first;
        shape->vocab_count = ranges[PL_VOCAB_AXIS].count;
        break;
    }
}

static void note_kinds_of_matrix(pl_shape *shape, const pl_assignment *a, uint32_t layer,
                                 const pl_sublayer *s) {
    if (s->kind != PL_ATTENTION_SUBLAYER && s->kind != PL_MLP_SUBLAYER) return;
    pl_placed_weight placed[PL_MAX_WEIGHTS];
    pl_describe_weights(a, layer, s, placed);
    for (uint32_t i = 0; i < s->weight_count; i++) {
        const pl_matrix *m = &placed[i].matrix;
        if (pl_is_vector(&a->settings.model.weights[s->first_weight + i]) || m->rows == 0 || m->cols == 0)
            continue;
        if (!m->coding.bits) shape->all_layers_coded = false;
        if (shape->gpu.fp8_products) shape->unused_scalings[pl_fp8_scaling_of(m)] = false;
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
    const bool is_coded_on_gpu = shape.coded && s->device == PL_CUDA;
    shape.all_layers_coded = is_coded_on_gpu;
    for (pl_fp8_scaling i = 0; i < PL_FP8_SCALINGS; i++)
        shape.unused_scalings[i] = s->gpu.fp8_products || i != PL_FP8_NEVER;
    PL_FOR_EACH_LAYER(number, m) {
        if (!pl_shard_has_layer(&a->shard, number)) continue;
        const pl_layer *layer = pl_layer_at(m, number);
        for (const uint8_t *index = layer->sublayers; index < layer->sublayers + layer->count; index++) {
            add_sublayer(&shape, &m->sublayers[*index], a->shard.ranges[*index]);
            if (is_coded_on_gpu) note_kinds_of_matrix(&shape, a, number, &m->sublayers[*index]);
        }
    }
    return shape;
}

size_t pl_sublayer_page_bytes(const pl_shape *shape, const pl_sublayer *s, const pl_range *ranges) {
    if (!s->has_cache) return 0;
    const pl_attention_shape attention = pl_attention_shape_of(s, ranges);
    return pl_sizes_of(shape->device)->page_bytes(shape->kv_dtype, &attention);
}
