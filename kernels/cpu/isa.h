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
