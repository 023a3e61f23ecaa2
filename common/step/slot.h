/* slot.h: how a step lies in a slot of the step ring: its header, its arrays, then room for its results,
 * which rank 0 fills. */
#pragma once

#include "common/base/buffer.h"
#include "common/model/assignment.h"
#include "common/step/batch.h"

#define PL_STEPS_IN_FLIGHT 2

typedef struct {
    pl_batch_header *header; /* the slot's own copy of batch.header */
    pl_batch batch;
} pl_step_slot;

/* Points `out` into `slot`, unless that is NULL. Returns the bytes that a slot needs. */
size_t pl_step_slot_carve(const pl_settings *s, void *slot, pl_step_slot *out);

/* For another host: the header, and as much of each array as it counts. */
void pl_step_pack(const pl_batch *batch, pl_buffer *out);
/* False if those bytes are not a step within the settings' limit. */
bool pl_step_unpack(const pl_settings *s, const void *data, size_t bytes, pl_batch *batch);
