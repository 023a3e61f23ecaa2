/* inspect.h: looks at the numbers in a chunk of a checkpoint. Pure functions. */
#pragma once

#include "common/base/buffer.h"
#include "common/wire/chunk.h"

typedef struct {
    uint64_t nans, infinities;
    uint64_t too_large; /* finite, but not once they are converted or quantised */
} pl_flaws;

static inline bool pl_is_flawed(pl_flaws f) {
    return f.nans || f.infinities || f.too_large;
}

/* Counts those among its weights, scales or fp8 codes. A sound chunk takes one pass at the speed of memory.
 */
pl_flaws pl_inspect_numbers(const pl_settings *settings, const pl_chunk *chunk, const void *data);

/* Appends, for example, "has 1 NaN and 2 infinite among its values". */
void pl_flaws_describe(const pl_settings *settings, pl_flaws flaws, pl_buffer *out);
const char *pl_flaws_remedy(const pl_settings *settings, pl_flaws flaws);

/* That each column's group exists, and is the regular one unless the matrix is reordered. `*digest` stands
 * for them. */
bool pl_inspect_group_ids(pl_coding coding, const void *data, uint32_t cols, uint64_t *digest);
