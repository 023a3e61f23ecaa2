/* inspect.h: finds the numbers in a chunk of a checkpoint that would spoil a model's output. The functions
 * keep no state, so any thread may call them. */
#pragma once

#include "common/base/buffer.h"
#include "common/wire/chunk.h"

typedef struct {
    uint64_t nans, infinities;
    uint64_t too_large;    /* finite, but not once they are converted or quantised */
    uint64_t not_positive; /* among the scales that must be */
} pl_flaws;

static inline bool pl_is_flawed(pl_flaws f) {
    return f.nans || f.infinities || f.too_large || f.not_positive;
}

/* Counts the flaws among the chunk's weights, scales or fp8 codes. A chunk that has none takes one pass, at
 * the speed of memory. */
pl_flaws pl_inspect_numbers(const pl_settings *settings, const pl_chunk *chunk, const void *data);

/* Appends, for example, "has 1 NaN and 2 infinite among its values". */
void pl_flaws_describe(const pl_settings *settings, const pl_tensor *t, const pl_storage *s, pl_flaws flaws,
                       pl_buffer *out);
const char *pl_flaws_remedy(const pl_settings *settings, const pl_tensor *t, const pl_storage *s,
                            pl_flaws flaws);

/* Checks GPTQ's g_idx: each column's quantisation group must exist, and be the regular one unless the matrix
 * is reordered. It sets `*digest` to a digest of the ids, which is never 0. */
bool pl_inspect_group_ids(pl_coding coding, const void *data, uint32_t cols, uint64_t *digest);
