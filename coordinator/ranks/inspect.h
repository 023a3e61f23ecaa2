/* inspect.h: looks at the numbers in a chunk of a checkpoint. Pure functions. */
#pragma once

#include "common/wire/chunk.h"

typedef struct {
    uint64_t nans, infinities;
    uint64_t too_large; /* finite, but infinite once they are float16 */
} pl_flaws;

/* Counts those among its weights, scales or fp8 codes. */
pl_flaws pl_inspect_numbers(const pl_settings *settings, const pl_chunk *chunk, const void *data);

/* That each column's group exists, and is the regular one unless the matrix is reordered. `*digest` stands
 * for them. */
bool pl_inspect_group_ids(pl_coding coding, const void *data, uint32_t cols, uint64_t *digest);
