/* isa.h: the instruction sets that have kernels of their own. */
#pragma once

#include "kernels/cpu/integers.h"
#include "kernels/cpu/simd.h"

typedef struct {
    const char *name;
    const pl_simd *simd;
    const pl_integers *integers;
    uint32_t needs; /* features, as isa.c numbers them */
} pl_isa;

/* The one that PLIMSOLL_CPU_ISA names, or else the fastest. NULL if the variable names none that runs
 * here. */
const pl_isa *pl_isa_choose(pl_status *st);
const pl_isa *pl_isa_fastest(void);

/* Whether weights come faster from memory if they are prefetched into the L1 cache, and not only the L2. */
bool pl_isa_prefetches_to_l1(void);
