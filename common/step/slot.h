/* slot.h: how a step lies in a slot of the step ring: its header, its arrays, room for its results,
 * which rank 0 fills, and room for a mask for each sampler. `limit` is the node's, from pl_batch_limit. */
#pragma once

#include "common/base/buffer.h"
#include "common/step/masks.h"

typedef struct {
    pl_batch_header *header; /* the slot's own copy of batch.header */
    pl_batch batch;
} pl_step_slot;

/* Points `out` into `slot`, unless that is NULL. Returns the bytes that a slot needs. */
size_t pl_step_slot_carve(pl_batch_size limit, uint32_t vocab, void *slot, pl_step_slot *out);

/* Writes a step for another host: the header, and the part of each array that is in use. Masks go later. */
void pl_step_pack(const pl_batch *batch, pl_buffer *out);
/* False if those bytes are not a step within the limit. */
bool pl_step_unpack(pl_batch_size limit, const void *data, size_t bytes, pl_batch *batch);
