/* shape.h: a rank's shard in the kernels' terms, with every size padded as they need it. */
#pragma once

#include "common/base/size.h"
#include "common/model/assignment.h"
#include "kernels/sizes.h"

pl_shape pl_shape_of(const pl_assignment *a);

static inline uint32_t pl_padded(uint32_t size) {
    return (uint32_t)pl_round_up(size, PL_MATRIX_UNIT);
}

/* In these, `ranges` are the shard's for the sublayer. */
pl_attention_shape pl_attention_shape_of(const pl_sublayer *s, const pl_range *ranges);
pl_recurrent_shape pl_recurrent_shape_of(const pl_sublayer *s, const pl_range *ranges);
pl_mlp_shape pl_mlp_shape_of(const pl_sublayer *s, const pl_range *ranges);
pl_experts_shape pl_experts_shape_of(const pl_sublayer *s, const pl_range *ranges);
/* The bytes of one page of the sublayer's cache, or 0 if it has none. */
size_t pl_sublayer_page_bytes(const pl_shape *shape, const pl_sublayer *s, const pl_range *ranges);

/* The activations that a sublayer needs for each row, besides the buffers that the layout names. */
uint32_t pl_spare_width(const pl_model *m, const pl_sublayer *s, const pl_range *ranges);
