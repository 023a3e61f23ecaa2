/* wgmma.h: Hopper's asynchronous products, as NVIDIA's PTX manual describes them, for tiles with the 128-byte
 * swizzle. Only a kernel's thread may call these, and the whole warp must come to the same `line`.
 * Each warp multiplies its 16 rows at the start. Its sums are NaN until the wait, and by then neither they
 * nor the operands may have changed. */
#pragma once

#include "common/tensor/dtype.h"

PL_BEGIN_C

#define PL_EMU_TILE_ALIGNMENT 1024

typedef struct {
    pl_dtype dtype; /* PL_F16, PL_BF16 or PL_E4M3 */
    uint32_t columns, depth;
    bool adds;
    bool from_registers; /* `a` is then the thread's own, and `b` has a row for each step of the depth */
    float *sums;
    const void *a, *b;
} pl_emu_wgmma;

void pl_emu_start_wgmma(const pl_emu_wgmma *product, int line);
void pl_emu_await_wgmma(uint32_t pending, int line);

/* Whether this thread has waited for copies, and has had no proxy fence since. */
void pl_emu_need_tile_fence(bool needed);

PL_END_C
