#include "common/layout/shape.h"

static void add_sublayer(pl_shape *shape, const pl_sublayer *s, const pl_range *ranges) {
    switch (s->kind) {
    case PL_ATTENTION_SUBLAYER:
        shape->heads = ranges[PL_HEADS_AXIS].count;
        shape->kv_heads = ranges[PL_KV_HEADS_AXIS].count;
        shape->head_stride = pl_head_stride(s->attention.head_size);
        break;
    case PL_MLP_SUBLAYER:
        shape->mlp_width = pl_padded(ranges[PL_WIDTH_AXIS].count);
        shape->gated = s->mlp.gated;
        break;
    case PL_EXPERTS_SUBLAYER:
        shape->experts = ranges[PL_EXPERTS_AXIS].count;
        shape->experts_used = s->experts.used;
        shape->expert_width = pl_padded(ranges[PL_WIDTH_AXIS].count);
        shape->gated = true;
        break;
    case PL_HEAD_SUBLAYER:
        shape->vocab_first = ranges[PL_VOCAB_AXIS].first;
        shape->vocab_count = ranges[PL_VOCAB_AXIS].count;
        break;
    case PL_EMBEDDING_SUBLAYER: break;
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
                      .layers = a->shard.layers.count,
                      .hidden = m->hidden,
                      .reorders = pl_any_reordered(&s->codings),
                      .vocab = m->vocab,
                      .vocab_stride = a->shard.vocab_stride,
                      .max_rows = s->max_rows,
                      .max_spans = s->max_spans};
    for (uint32_t i = 0; i < m->sublayer_count; i++)
        add_sublayer(&shape, &m->sublayers[i], a->shard.ranges[i]);
    return shape;
}

size_t pl_sublayer_page_bytes(const pl_shape *shape, const pl_sublayer *s, const pl_range *ranges) {
    if (!s->has_cache) return 0;
    pl_shape own = *shape;
    add_sublayer(&own, s, ranges);
    return pl_sizes_of(shape->device)->page_bytes(&own);
}
