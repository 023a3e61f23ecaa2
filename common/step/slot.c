#include "common/step/slot.h"

#include <string.h>

size_t pl_step_slot_carve(pl_batch_size limit, uint32_t vocab, void *slot, pl_step_slot *out) {
    pl_arena a = {.base = slot, .size = SIZE_MAX};
    out->header = pl_take(&a, 1, sizeof *out->header);
    pl_batch_carve(&a, &limit, &out->batch);
    pl_masks_carve(&a, limit.samplers, vocab, &out->batch.masks);
    return a.used;
}

void pl_step_pack(const pl_batch *batch, pl_buffer *out) {
    const pl_batch_arrays arrays = pl_batch_list(batch, &batch->header.count, PL_BATCH_INPUTS);
    pl_buffer_append(out, &batch->header, sizeof batch->header);
    for (uint32_t i = 0; i < arrays.count; i++)
        if (arrays.of[i].bytes > 0) pl_buffer_append(out, arrays.of[i].data, arrays.of[i].bytes);
}

/* Whether each mask that a sampler names is one that will be written. */
static bool has_sound_masks(const pl_batch *b) {
    uint32_t masks = 0;
    for (uint32_t i = 0; i < b->header.count.samplers; i++)
        if (b->samplers[i].mask != 0 && b->samplers[i].mask != ++masks) return false;
    return masks == b->header.masks;
}

bool pl_step_unpack(pl_batch_size limit, const void *data, size_t bytes, pl_batch *batch) {
    size_t at = sizeof batch->header;
    if (bytes < at) return false;
    memcpy(&batch->header, data, at);
    if (!pl_batch_is_within(&batch->header.count, &limit)) return false;
    const pl_batch_arrays arrays = pl_batch_list(batch, &batch->header.count, PL_BATCH_INPUTS);
    for (uint32_t i = 0; i < arrays.count; at += arrays.of[i++].bytes) {
        if (arrays.of[i].bytes > bytes - at) return false;
        if (arrays.of[i].bytes > 0) memcpy(arrays.of[i].data, (const char *)data + at, arrays.of[i].bytes);
    }
    return at == bytes && has_sound_masks(batch);
}
