/* block.h: runs a kernel's threads as fibers, and is what they call to meet one another.
 * Blocks run one at a time. Within a block each warp runs alone until its barrier, and within a warp each
 * lane runs alone until its next warp-wide operation. All three orders are drawn from the seed.
 * A block that spins on memory is suspended, and keeps its place on the card while others run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <vector_types.h>

#include "common/base/portable.h"

PL_BEGIN_C

#define PL_EMU_WARP 32
#define PL_EMU_MAX_THREADS 1024
#define PL_EMU_MAX_PARAMETER_BYTES 4096

/* Thread-local, which also spares them the sanitizer's checks. */
#define PL_EMU_REGISTER __thread __attribute__((tls_model("initial-exec")))
extern PL_EMU_REGISTER uint3 threadIdx, blockIdx, blockDim, gridDim;
extern PL_EMU_REGISTER unsigned char *pl_emu_shared_memory;
extern PL_EMU_REGISTER bool pl_emu_in_kernel;
extern PL_EMU_REGISTER bool pl_emu_watching; /* the kernel's accesses must go to pl_emu_note_access */

typedef struct {
    const void *function; /* names the kernel, as it does for the runtime */
    void (*invoke)(const void *parameters);
    uint3 grid, block;
    size_t shared_bytes, parameter_bytes;
    bool early;               /* it may overlap the kernel before it */
    uint32_t resident_blocks; /* the most that the card holds at once */
} pl_emu_launch;

typedef struct pl_emu_suspended pl_emu_suspended;

/* How far a grid has come. It starts zeroed. */
typedef struct {
    uint64_t begun, first; /* blocks start in turn from the first */
    bool backwards;
    pl_emu_suspended *suspended; /* a list */
} pl_emu_progress;

/* False if some blocks wait. Another call with the same `so_far` goes on from there. */
bool pl_emu_run_grid(const pl_emu_launch *launch, const void *parameters, pl_emu_progress *so_far);

/* The rest is for the running thread. `line` tells one place in the source from another. */
void pl_emu_barrier(int line);
void pl_emu_await_inputs(void);
/* As pl_keep_waiting. The block must have no asynchronous copy in flight. */
bool pl_emu_give_way(uint64_t *since_ns, uint64_t patience_ns);

typedef struct pl_emu_lane pl_emu_lane;
/* Done once for the lanes of `present`, when all have come. */
typedef void (*pl_emu_warp_operation)(pl_emu_lane *warp, uint32_t present);

struct pl_emu_lane {
    pl_emu_warp_operation operation;
    uint32_t mask;
    int line;
    uint32_t source; /* a lane */
    uint64_t given, received;
    const void *in;
    void *out;
};

pl_emu_lane *pl_emu_this_lane(void); /* for the operands, before and after the meeting */
void pl_emu_meet(pl_emu_warp_operation operation, uint32_t mask, int line);
uint32_t pl_emu_this_thread(void); /* within the block */

typedef enum { PL_EMU_LOAD, PL_EMU_READ_ONLY_LOAD, PL_EMU_STORE } pl_emu_access;
void pl_emu_note_access(const void *address, size_t bytes, pl_emu_access access);

/* A violation unless these are 16 aligned bytes of what the launch asked for. */
void pl_emu_check_shared(const char *what, const void *pointer);

PL_END_C
