/* scratch.h: a short-lived allocator with a limit, whose memory is all freed at once. Requests are unpacked
 * and replies are built in one, so that a small message cannot cost much memory.
 *     pl_scratch s = {.limit_bytes = PL_MIB};
 *     pl_slice *texts = pl_scratch_take(&s, count, sizeof *texts);
 *     pl_scratch_free(&s); */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/base/status.h"

typedef struct pl_scratch_block pl_scratch_block;

typedef struct {
    size_t limit_bytes;
    bool failed; /* the limit was reached, or the host's memory ran out */
    size_t held_bytes;
    pl_scratch_block *blocks;
} pl_scratch;

/* Zeroed memory, aligned for any type. NULL only on failure, even for a count of 0. */
void *pl_scratch_take(pl_scratch *s, size_t count, size_t item_bytes);
/* Counts memory from elsewhere against the limit, until it is refunded or the scratch is freed. */
bool pl_scratch_charge(pl_scratch *s, size_t bytes);
void pl_scratch_refund(pl_scratch *s, size_t bytes);
/* Tells the client that its request passed the limit. It returns false. */
bool pl_scratch_fail(const pl_scratch *s, pl_code code, pl_status *st);
void pl_scratch_free(pl_scratch *s); /* it may then be used again */
