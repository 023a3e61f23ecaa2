#include "coordinator/api/scratch.h"

#include <stdalign.h>
#include <stdlib.h>

#include "common/base/size.h"

#define SHARED_BLOCK_BYTES (4 * PL_KIB)

struct pl_scratch_block {
    pl_scratch_block *next;
    size_t size, used;
    alignas(max_align_t) char data[];
};

static pl_scratch_block *add_block(pl_scratch *s, size_t bytes) {
    bool shared = bytes < SHARED_BLOCK_BYTES / 4;
    size_t size = shared ? SHARED_BLOCK_BYTES : bytes;
    size_t cost = pl_add(sizeof(pl_scratch_block), size);
    if (cost > s->limit_bytes - s->held_bytes) return NULL;
    pl_scratch_block *block = calloc(1, cost);
    if (!block) return NULL;
    s->held_bytes += cost;
    block->size = size;

    /* Small pieces come from the first block, so a block that one piece fills goes behind it. */
    pl_scratch_block **place = shared || !s->blocks ? &s->blocks : &s->blocks->next;
    block->next = *place;
    *place = block;
    return block;
}

void *pl_scratch_take(pl_scratch *s, size_t count, size_t item_bytes) {
    size_t bytes = pl_round_up(pl_mul(count, item_bytes), alignof(max_align_t));
    pl_scratch_block *block = s->blocks;
    if (!block || bytes > block->size - block->used) block = add_block(s, bytes);
    if (!block) {
        s->failed = true;
        return NULL;
    }
    void *piece = block->data + block->used;
    block->used += bytes;
    return piece;
}

bool pl_scratch_charge(pl_scratch *s, size_t bytes) {
    bool fits = bytes <= s->limit_bytes - s->held_bytes;
    if (fits) s->held_bytes += bytes;
    s->failed |= !fits;
    return fits;
}

void pl_scratch_refund(pl_scratch *s, size_t bytes) {
    PL_ASSERT(bytes <= s->held_bytes);
    s->held_bytes -= bytes;
}

bool pl_scratch_fail(const pl_scratch *s, pl_code code, pl_status *st) {
    return pl_fail(st, code, "the request takes more than %s to handle; send fewer items at a time",
                   pl_size_text(s->limit_bytes).text);
}

void pl_scratch_free(pl_scratch *s) {
    while (s->blocks) {
        pl_scratch_block *block = s->blocks;
        s->blocks = block->next;
        free(block);
    }
    s->held_bytes = 0;
    s->failed = false;
}
