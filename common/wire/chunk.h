/* chunk.h: what a slot of the staging ring holds: this header, then some lines of one of a tensor's arrays,
 * exactly as the file has them. */
#pragma once

#include "common/model/assignment.h"
#include "common/model/grid.h"

typedef struct {
    pl_tensor tensor;
    pl_storage storage;
    uint32_t first_line;
    uint32_t line_count;  /* 0 ends the load */
    uint32_t data_offset; /* from the slot's start */
} pl_chunk;

static inline size_t pl_chunk_bytes(const pl_chunk *c) {
    return c->line_count * pl_line_bytes(&c->tensor, &c->storage);
}

/* A chunk starts at a multiple of this many lines. That matters only for values that are stored by columns.
 * If they are being quantised, they are cut between groups. Otherwise a cut must fall on a multiple of 16 in
 * every rank's matrix, and where heads are padded, only their starts do. */
static inline uint32_t pl_chunk_granule(const pl_settings *settings, const pl_tensor *t,
                                        const pl_storage *s) {
    if (!s->transposed || s->part != PL_VALUES) return 1;
    pl_coding coding = pl_coding_of(&settings->codings, t->layer, t->weight);
    if (coding.bits) return coding.group;
    const pl_weight *w = &settings->model.weights[t->weight];
    return w->split == PL_BY_COLUMNS && w->head_size % 16 != 0 ? w->head_size : 16;
}
