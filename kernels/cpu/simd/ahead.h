/* ahead.h: prefetching, for the kernels that cross a quantised matrix in runs. */
#pragma once

#include "common/tensor/codes.h"
#include "kernels/cpu/runs.h"
#include "kernels/cpu/simd/vec.h"

#define AHEAD_BYTES 2048

/* Prefetches codes a little ahead of their use, going on into the next block at a panel's end. It prefetches
 * factors a whole block ahead. */
INLINE void prefetch_run(const pl_run_block *b, const pl_matrix *m, uint32_t run, size_t run_bytes) {
    const size_t line_bytes = 64, factors = run * line_bytes,
                 codes = m->codes_offset + run * run_bytes + AHEAD_BYTES;
    uintptr_t ahead = codes < m->panel_bytes
                          ? (uintptr_t)pl_code_panel(m, b->first_panel * PL_CODE_LANES) + codes
                          : b->next + codes - m->panel_bytes + m->codes_offset;
    for (size_t panel = 0, end = (size_t)b->panels * m->panel_bytes; panel < end; panel += m->panel_bytes) {
        UNROLLED for (size_t line = 0; line < run_bytes; line += line_bytes)
            ask_for_line((const void *)(ahead + panel + line));
        if (factors < m->codes_offset) ask_for_line((const void *)(b->next + panel + factors));
    }
}
