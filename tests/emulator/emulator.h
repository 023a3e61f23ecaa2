/* emulator.h: what a test that is linked with the emulated GPU may ask of it. docs/emulator.md is the manual.
 *     uint64_t before = pl_emu_count(PL_EMU_ALLOCATE);
 *     run_a_step();
 *     assert_int_equal(pl_emu_count(PL_EMU_ALLOCATE), before);
 * A test in another process reads the same events from the file that EMULATED_GPU_LOG names. */
#pragma once

#include <stdint.h>

#include "common/base/portable.h"

PL_BEGIN_C

#define PL_EMU_VIOLATION_STATUS 70 /* the exit status of a process that broke a rule */

typedef enum {
    PL_EMU_CALL,       /* of the runtime, cuBLASLt or NCCL, other than a poll */
    PL_EMU_ALLOCATE,   /* device memory was taken, by the caller or behind its back */
    PL_EMU_FREE,       /* device memory was given back */
    PL_EMU_PIN,        /* host memory */
    PL_EMU_UNPIN,      /* host memory */
    PL_EMU_KERNEL,     /* ran, whether from a launch or a graph; so do the next two */
    PL_EMU_PRODUCT,    /* by cuBLASLt */
    PL_EMU_COLLECTIVE, /* by NCCL */
    PL_EMU_THREAD,     /* NCCL would have started one, to queue a collective */
    PL_EMU_FAULT,      /* one from EMULATED_GPU_FAULTS struck */
    PL_EMU_MMA,        /* a kernel used the tensor cores, under EMULATED_GPU_TRAFFIC */
    PL_EMU_EVENTS,
} pl_emu_event;

uint64_t pl_emu_count(pl_emu_event event); /* in this process so far */

PL_END_C
