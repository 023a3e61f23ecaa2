#include "common/step/masks.h"

#include <string.h>

void pl_masks_carve(pl_arena *a, uint32_t count, uint32_t vocab, pl_masks *masks) {
    masks->mask_words = pl_mask_words(vocab);
    masks->in_force = pl_take(a, count, sizeof *masks->in_force);
    masks->words = pl_take(a, count, pl_mask_bytes(masks));
}

void pl_masks_pack(const pl_masks *masks, uint32_t count, pl_buffer *out) {
    pl_buffer_append(out, masks->in_force, count * sizeof *masks->in_force);
    for (uint32_t i = 0; i < count; i++)
        if (masks->in_force[i]) pl_buffer_append(out, pl_mask_at(masks, i), pl_mask_bytes(masks));
}

bool pl_masks_unpack(const void *data, size_t bytes, uint32_t count, pl_masks *masks) {
    size_t at = count * sizeof *masks->in_force, mask_bytes = pl_mask_bytes(masks);
    if (bytes < at) return false;
    memcpy(masks->in_force, data, at);
    for (uint32_t i = 0; i < count; i++) {
        if (!masks->in_force[i]) continue;
        if (mask_bytes > bytes - at) return false;
        memcpy(pl_mask_at(masks, i), (const char *)data + at, mask_bytes);
        at += mask_bytes;
    }
    return at == bytes;
}
