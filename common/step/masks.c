#include "common/step/masks.h"

void pl_masks_carve(pl_arena *a, uint32_t count, uint32_t vocab, pl_masks *masks) {
    masks->mask_words = pl_mask_words(vocab);
    masks->in_force = pl_take(a, count, sizeof *masks->in_force);
    masks->words = pl_take(a, count, masks->mask_words * sizeof *masks->words);
}
