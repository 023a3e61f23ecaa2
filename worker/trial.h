/* trial.h: the model that a GPU's candidates are tried on. It has one of each kind of the real model's
 * layers, with random weights, on a block that is no larger than the real one and is freed before that is
 * taken. */
#pragma once

#include "worker/state.h"

/* Has the device record graphs like those of the real steps, so that their memory is measured before the plan
 * is fitted. */
bool pl_trial_record_stand_ins(pl_worker *real);

/* Collective. Has the device choose its kernels. `block_bytes` is the size that the plan gives the real
 * block. */
bool pl_trial_run(pl_worker *real, const pl_assignment *planned, size_t block_bytes, bool checks_named);
