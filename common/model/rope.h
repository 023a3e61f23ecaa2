/* rope.h: a rotary position embedding (RoPE), and the ways of scaling one to a longer context. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/status.h"

#define PL_MAX_ROPE_PAIRS 256

typedef enum {
    PL_ROPE_NONE,
    PL_ROPE_PLAIN,
    PL_ROPE_LINEAR,
    PL_ROPE_LLAMA3,
    PL_ROPE_YARN,
    PL_ROPE_LONG,
    /* Pairs and frequencies are those of the whole head, but only the first share of the pairs turns. */
    PL_ROPE_PROPORTIONAL,
} pl_rope_kind;

/* Longrope has a second table of frequencies, for sequences that are longer than the original context. A
 * step's row names its table by these numbers. */
typedef enum { PL_USUAL_ROPE = 0, PL_LONG_ROPE = 1, PL_ROPE_TABLES } pl_rope_table;

typedef struct {
    pl_rope_kind kind;
    double theta;
    double partial_rotary_factor; /* the share of a head's dimensions that rotate, from the first */
    double factor;
    /* llama3 and YaRN blend between two frequencies, given as rotations within the original context. */
    double low_factor, high_factor;
    uint32_t original_max_positions;
    float magnitude;   /* multiplies the cosines and sines */
    bool rounds_range; /* YaRN's "truncate" */
    bool adjacent;     /* a head's pairs are dimensions 2i and 2i + 1, and not i and i + pairs */
    /* What each pair's frequency is divided by, or 0. These are longrope's short and long factors, and GGUF's
     * form of llama3 scaling. */
    float divisors[PL_ROPE_TABLES][PL_MAX_ROPE_PAIRS];
} pl_rope;

bool pl_rope_check(const pl_rope *r, uint32_t head_size, pl_status *st);

/* The pairs of a head's dimensions that rotate. */
uint32_t pl_rope_pairs(const pl_rope *r, uint32_t head_size);

static inline uint32_t pl_rope_table_count(const pl_rope *r) {
    return r->kind == PL_ROPE_LONG ? 2 : 1;
}

/* The radians by which one of `pairs` pairs rotates for each position. */
float pl_rope_frequency(const pl_rope *r, uint32_t pairs, pl_rope_table table, uint32_t pair);
