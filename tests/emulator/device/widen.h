/* widen.h: what makes the emulator's matrix products quick on any x86-64. */
#pragma once

#include "common/tensor/dtype.h"

typedef float pl_emu_floats __attribute__((vector_size(16), aligned(4)));

/* [65536]: the value of every PL_F16 or PL_BF16. */
const float *pl_emu_widening_table(pl_dtype dtype);
