/* merges.h: byte-pair merging, on token ids alone. The neighbouring pair whose rule has the lowest rank
 * merges first, and of equal ranks the leftmost. A word streams through a fixed window, so
 * its time is linear and its memory constant however long it is.
 *     pl_merger m = {.merges = &merges, .ids = &ids};
 *     for (each word) { for (each symbol) pl_merger_push(&m, id, st);  pl_merger_end_word(&m, st); }
 *     pl_merger_free(&m); */
#pragma once

#include <stdint.h>

#include "common/base/buffer.h"
#include "common/base/status.h"
#include "coordinator/text/tokenizer/controls.h"

typedef struct pl_merge_rule pl_merge_rule;
typedef struct {
    pl_merge_rule *slots; /* a hash table */
    size_t mask;
    uint32_t count, rank;
} pl_merges;

bool pl_merges_reserve(pl_merges *m, size_t count, pl_status *st);
/* Rules are added from the lowest rank up; one that `ties` has the rank of the last. A second rule for a pair
 * replaces the first. */
void pl_merges_add(pl_merges *m, int32_t left, int32_t right, int32_t merged, bool ties);
void pl_merges_free(pl_merges *m);

/* One thread's use of the rules. Set `merges`, `ids` and perhaps `banned`, and zero the rest. */
typedef struct pl_merge_symbol pl_merge_symbol;
typedef struct {
    const pl_merges *merges;
    pl_buffer *ids;     /* gains int32_t values */
    pl_controls banned; /* no merge makes one of these */
    pl_merge_symbol *symbols;
    uint64_t *queue;
    uint32_t count, capacity, queued;
    uint32_t carried_size; /* the symbols in the first token that the last window left for this one, or 0 */
} pl_merger;

bool pl_merger_push(pl_merger *m, int32_t id, pl_status *st);
bool pl_merger_end_word(pl_merger *m, pl_status *st);
void pl_merger_free(pl_merger *m);

/* The most memory that a merger holds, and the most ids that one push appends. */
size_t pl_merger_max_bytes(void);
#define PL_MERGE_WINDOW 32768U
