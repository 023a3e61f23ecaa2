/* attention.h: our own attention kernels, as the back end's C code starts them. launch.h has the rules. */
#pragma once

#include "kernels/cuda/launch.h"

PL_BEGIN_C

/* The two halves of pl_cuda_attend. The first takes a step's spans of one row, which come first in it, and
 * the second its longer ones. Either does nothing if there are none. */
void pl_cuda_attend_single_rows(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a);
void pl_cuda_attend_longer_spans(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a);

PL_END_C
