/* shape.h: a rank's shard in the kernels' terms, with every size padded as they need it. */
#pragma once

#include "common/base/size.h"
#include "common/model/assignment.h"
#include "kernels/sizes.h"

pl_shape pl_shape_of(const pl_assignment *a);

static inline uint32_t pl_padded(uint32_t size) {
    return (uint32_t)pl_round_up(size, PL_MATRIX_UNIT);
}

/* The bytes of one page of a sublayer's cache; 0 if it has none. `ranges` are the shard's for that sublayer.
 */
size_t pl_sublayer_page_bytes(const pl_shape *shape, const pl_sublayer *s, const pl_range *ranges);
