/* state.h: one rank: its device, its two blocks of memory, and its steps. One thread runs it. Every file of
 * the worker works on this state, and worker.h lists the stages of its life. */
#pragma once

#include "common/layout/layout.h"
#include "common/step/slot.h"
#include "common/wire/ring.h"
#include "kernels/ops.h"

/* How the worker uses the device's fences. */
enum {
    PL_FENCE_ENTRY, /* one for each ring entry in flight */
    PL_FENCE_MASKS = PL_FENCE_ENTRY + PL_STEPS_IN_FLIGHT,
    PL_FENCE_VACATED, /* the rest are offload's */
    PL_FENCE_FETCHED,
    PL_FENCE_BOUNCE, /* one for each half of the bounce buffer */
};

typedef struct {
    bool active;
    bool bouncing; /* the offloaded layers' memory could not be pinned */
    uint32_t bounces;
    const pl_placed_layer *resident; /* the last offloaded layer to have changed its buffer on the device */
    uint32_t read_count[PL_MAX_POOLS], written_count[PL_MAX_POOLS]; /* the step's runs of pages */
} pl_offload;

typedef struct {
    const pl_ops *op; /* the back end, or a table that wraps it */
    pl_assignment assignment;
    pl_device *device;
    pl_shared comm_memory;
    pl_shared choices; /* a pl_choice_board, if the policy is timed */
    pl_blocks blocks;
    pl_layout layout;
    pl_offload offload;
    bool warned_of_pinning;

    pl_ring steps;
    pl_step_slot slots[PL_STEPS_IN_FLIGHT];
    const pl_batch *host_batch; /* the step that is being queued */
    uint32_t queued, finished;  /* steps */
    bool awaits_masks;          /* the step after those is queued up to its samplers */
    uint32_t amendments;        /* of the step ring, that have been used: one for each step with masks */
    uint32_t interrupts;        /* of the step ring, that have been seen */
    pl_status status;           /* the first failure */
} pl_worker;

/* Once the layout is carved: gives the device its scratch, and takes the activations that it lends. */
void pl_worker_bind(pl_worker *w);
/* False if the memory stays pageable, which is slower but works; the user is told once. */
bool pl_worker_pin(pl_worker *w, void *host, size_t bytes, const char *what);
bool pl_worker_await(pl_worker *w, uint32_t fence); /* blocks this thread */
bool pl_worker_finish(pl_worker *w);                /* waits for all that the device has been asked */
