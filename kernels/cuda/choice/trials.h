/* trials.h: the two kinds of trial. Each takes the step that the trial model has on the device, is
 * collective, and leaves a failure in the device. Under a policy that is not timed, they only check the
 * candidates that it names. */
#pragma once

#include "kernels/cuda/choice/referee.h"

/* operations.c. Both return the candidates that were offered on this rank. */
uint32_t pl_cuda_try_operations(pl_cuda_referee *r, uint32_t rounds);
uint32_t pl_cuda_survey_operations(pl_cuda_referee *r); /* runs nothing, if graphs may be used */

/* steps.c: dependent launch, with the operations' winners in place. */
void pl_cuda_try_whole_steps(pl_cuda_referee *r, uint32_t rounds);
