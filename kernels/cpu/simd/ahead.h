/* ahead.h: prefetching, for the kernels that cross a quantised matrix in runs. Each of a block's panels is
 * one stream, which starts a little ahead in its codes, and goes on through the factors and the first codes
 * of the next block. The streams take turns line by line, at an even pace: bursts cost a third of the
 * bandwidth. read_ahead ahead = start_reading_ahead(block, streams, steps); keep_ahead(&ahead);   // in each
 * step */
#pragma once

#include "common/tensor/codes.h"
#include "kernels/cpu/runs.h"
#include "kernels/cpu/simd/vec.h"

#define AHEAD_BYTES 2048    /* in each stream */
#define L1_AHEAD_BYTES 4096 /* in all of them together */
#define PACE_SHIFT 8

typedef struct {
    uintptr_t own,
        next; /* the two blocks' first panels; the second less a panel, to count on from the first */
    size_t streams, panel_bytes;
    size_t asked;     /* bytes of each stream, from the start of its own panel */
    size_t due, pace; /* the same, and what a step adds, shifted by PACE_SHIFT */
    bool to_l1;
} read_ahead;

/* It would take `steps` to cross all of the matrix's columns. */
INLINE read_ahead start_reading_ahead(const pl_run_block *b, size_t streams, size_t steps) {
    const pl_matrix *m = b->matrix;
    const size_t first =
        PL_MIN(m->codes_offset + (b->to_l1 ? L1_AHEAD_BYTES / streams : AHEAD_BYTES), m->panel_bytes);
    return (read_ahead){.own = (uintptr_t)pl_code_panel(m, b->first_panel * PL_CODE_LANES),
                        .next = b->next - m->panel_bytes,
                        .streams = streams,
                        .panel_bytes = m->panel_bytes,
                        .asked = first,
                        .due = first << PACE_SHIFT,
                        .pace = ((size_t)m->panel_bytes << PACE_SHIFT) / steps,
                        .to_l1 = b->to_l1};
}

INLINE void keep_ahead(read_ahead *a) {
    uintptr_t panels[PL_RUN_PANELS];
    UNROLLED for (size_t p = 0; p < PL_RUN_PANELS; p++) panels[p] = p * a->panel_bytes;
    for (a->due += a->pace; a->asked < a->due >> PACE_SHIFT; a->asked += LINE_BYTES)
        ask_for_lines(panels, a->streams, (a->asked < a->panel_bytes ? a->own : a->next) + a->asked,
                      a->to_l1);
}
