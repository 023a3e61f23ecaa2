/* masks.h: the room for a step's masks, and their form between hosts. batch.h says what a mask is. */
#pragma once

#include "common/base/buffer.h"
#include "common/step/batch.h"

static inline uint32_t pl_mask_words(uint32_t vocab) {
    return vocab / 32 + (vocab % 32 != 0);
}

static inline size_t pl_mask_bytes(const pl_masks *masks) {
    return masks->mask_words * sizeof *masks->words;
}

static inline uint32_t *pl_mask_at(const pl_masks *masks, uint32_t index) {
    return masks->words + (size_t)index * masks->mask_words;
}

static inline bool pl_mask_allows(const uint32_t *mask, uint32_t token) {
    return mask[token / 32] >> token % 32 & 1;
}

/* The mask that a sampler must obey, or NULL. The batch's arrays must be on the host. */
static inline const uint32_t *pl_mask_of(const pl_batch *b, const pl_sampler *s) {
    return s->mask != 0 && b->masks.in_force[s->mask - 1] ? pl_mask_at(&b->masks, s->mask - 1) : NULL;
}

/* Takes room for `count` masks. It comes after pl_batch_carve, which clears the whole batch. */
void pl_masks_carve(pl_arena *a, uint32_t count, uint32_t vocab, pl_masks *masks);

/* Writes the first `count` masks for another host, without the words of those that are not in force. */
void pl_masks_pack(const pl_masks *masks, uint32_t count, pl_buffer *out);
/* False if those bytes are not `count` masks of this size. There must be room for so many. */
bool pl_masks_unpack(const void *data, size_t bytes, uint32_t count, pl_masks *masks);
