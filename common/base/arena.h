/* arena.h: carves buffers out of one block. An arena without a base only counts, so the code that
 * measures can be the code that allocates:
 *     pl_arena count = {0};             lay_out(&count, &buffers);   // count.used is the size
 *     pl_arena real = {.base = block, .size = count.used};  lay_out(&real, &buffers);
 * It never reads or writes the block, which may be on a GPU. */
#pragma once

#include <stddef.h>

#include "common/base/portable.h"

PL_BEGIN_C

/* Each buffer starts on this boundary and is followed by a gap of at least this size, which
 * AddressSanitizer builds poison. The gap is there in every build, so that all builds plan alike. */
#define PL_ARENA_ALIGN 256

typedef struct {
    void *base; /* aligned to PL_ARENA_ALIGN; NULL to count */
    size_t size;
    size_t used; /* saturates, so that an overflow never fits */
} pl_arena;

/* Returns NULL while counting, and for an empty buffer. Taking past `size` is a bug. */
void *pl_take(pl_arena *a, size_t count, size_t item_bytes);

/* Lifts the poison from a block that is about to be freed or carved again. */
void pl_arena_forget(void *base, size_t size);

PL_END_C
