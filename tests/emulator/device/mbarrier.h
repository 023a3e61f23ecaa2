/* mbarrier.h: barriers in shared memory, as NVIDIA's PTX manual describes them. Only a kernel's thread may
 * call these. While one waits here, no other may wait in __syncthreads. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/portable.h"

PL_BEGIN_C

void pl_emu_mbarrier_init(uint64_t *barrier, uint32_t arrivals);
void pl_emu_mbarrier_arrive(uint64_t *barrier);

/* The copies land, and the arrival counts, as late as they may: when a thread waits at this barrier. */
void pl_emu_mbarrier_arrive_after_copies(uint64_t *barrier);

/* True if copies have ever arrived at the barrier. */
bool pl_emu_mbarrier_wait(uint64_t *barrier, uint32_t parity);

/* Returns once every other thread has ended, waits, or has called this too. */
void pl_emu_let_others_run(void);

PL_END_C
