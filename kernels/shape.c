#include "kernels/shape.h"

#include "common/base/status.h"

void pl_shape_add_attention(pl_shape *s, pl_attention_shape added) {
    uint32_t i = 0;
    for (; i < s->attention_shapes; i++) {
        const pl_attention_shape *known = &s->attention[i];
        if (known->heads == added.heads && known->kv_heads == added.kv_heads &&
            known->head_stride == added.head_stride && known->value_stride == added.value_stride &&
            known->norms_across == added.norms_across && known->keys_are_values == added.keys_are_values)
            break;
    }
    PL_ASSERT(i < PL_MAX_SHAPES);
    if (i == s->attention_shapes) s->attention[s->attention_shapes++] = added;
}

void pl_shape_add_mlp(pl_shape *s, pl_mlp_shape added) {
    uint32_t i = 0;
    for (; i < s->mlp_shapes; i++) {
        const pl_mlp_shape *known = &s->mlp[i];
        if (known->width == added.width && known->gated == added.gated) break;
    }
    PL_ASSERT(i < PL_MAX_SHAPES);
    if (i == s->mlp_shapes) s->mlp[s->mlp_shapes++] = added;
}

void pl_shape_add_experts(pl_shape *s, pl_experts_shape added) {
    uint32_t i = 0;
    for (; i < s->experts_shapes; i++) {
        const pl_experts_shape *known = &s->experts[i];
        if (known->count == added.count && known->used == added.used && known->width == added.width &&
            known->ungated == added.ungated && known->latent == added.latent)
            break;
    }
    PL_ASSERT(i < PL_MAX_SHAPES);
    if (i == s->experts_shapes) s->experts[s->experts_shapes++] = added;
}

void pl_shape_add_recurrent(pl_shape *s, pl_recurrent_shape added) {
    uint32_t i = 0;
    for (; i < s->recurrent_shapes; i++) {
        const pl_recurrent_shape *known = &s->recurrent[i];
        if (known->rule == added.rule && known->heads == added.heads && known->groups == added.groups &&
            known->key_size == added.key_size && known->value_size == added.value_size &&
            known->tiled == added.tiled && known->first_head == added.first_head)
            break;
    }
    PL_ASSERT(i < PL_MAX_SHAPES);
    if (i == s->recurrent_shapes) s->recurrent[s->recurrent_shapes++] = added;
}

void pl_shape_add_projection(pl_shape *s, pl_projection_shape added) {
    uint32_t i = 0;
    for (; i < s->projection_shapes; i++)
        if (s->projections[i].outputs == added.outputs && s->projections[i].inputs == added.inputs) break;
    PL_ASSERT(i < PL_MAX_PROJECTIONS);
    if (i == s->projection_shapes) s->projections[s->projection_shapes++] = added;
}

static void raise_to(uint32_t *largest, uint32_t size) {
    *largest = PL_MAX(*largest, size);
}

pl_largest_sizes pl_largest_sizes_of(const pl_shape *s) {
    pl_largest_sizes most = {0};
    for (uint32_t i = 0; i < s->attention_shapes; i++) {
        const pl_attention_shape *attention = &s->attention[i];
        raise_to(&most.heads, attention->heads);
        raise_to(&most.head_stride, attention->head_stride);
        raise_to(&most.query_width, pl_query_width(attention));
        raise_to(&most.qkv_width, pl_qkv_width(attention));
    }
    for (uint32_t i = 0; i < s->mlp_shapes; i++) {
        raise_to(&most.mlp_width, s->mlp[i].width);
        raise_to(&most.up_width, pl_up_width(&s->mlp[i]));
    }
    for (uint32_t i = 0; i < s->experts_shapes; i++) {
        const pl_experts_shape *experts = &s->experts[i];
        raise_to(&most.experts, experts->count);
        raise_to(&most.experts_used, experts->used);
        raise_to(&most.expert_width, experts->width);
        raise_to(&most.expert_size, pl_expert_size(experts, s->hidden));
    }
    most.input_width = PL_MAX(PL_MAX(s->hidden, most.query_width), PL_MAX(most.mlp_width, most.expert_width));
    raise_to(&most.input_width, most.expert_size);
    for (uint32_t i = 0; i < s->recurrent_shapes; i++) {
        raise_to(&most.recurrent_width, pl_recurrent_width(&s->recurrent[i]));
        raise_to(&most.channels, pl_channels(&s->recurrent[i]));
    }
    for (uint32_t i = 0; i < s->projection_shapes; i++) {
        raise_to(&most.projection_width, s->projections[i].outputs);
        raise_to(&most.input_width, s->projections[i].inputs);
    }
    return most;
}
