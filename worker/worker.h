/* worker.h: one rank: its device, its two blocks of memory, and the stages of its life. One thread runs it.
 * They come in the order below, and nothing is allocated after pl_worker_start_serving. */
#pragma once

#include "common/layout/layout.h"
#include "common/step/slot.h"
#include "common/wire/message.h"
#include "common/wire/ring.h"
#include "kernels/ops.h"

enum {
    PL_FENCE_ENTRY,                                         /* one for each ring entry in flight */
    PL_FENCE_VACATED = PL_FENCE_ENTRY + PL_STEPS_IN_FLIGHT, /* the rest are offload's */
    PL_FENCE_FETCHED,
    PL_FENCE_BOUNCE, /* one for each half */
};

typedef struct {
    bool active;
    bool bouncing; /* the homes could not be pinned */
    uint32_t bounces;
    const pl_layer *visitor;    /* the last layer to have used its place on the device */
    const pl_batch *host_batch; /* the step in hand */
    uint32_t read_count[PL_PAGE_KINDS], written_count[PL_PAGE_KINDS];
} pl_offload;

typedef struct {
    pl_assignment assignment;
    pl_device *device;
    pl_shared link;
    pl_blocks blocks;
    pl_layout layout;
    pl_offload offload;
    bool warned_of_pinning;

    pl_ring steps;
    pl_step_slot slots[PL_STEPS_IN_FLIGHT];
    uint32_t started, finished; /* steps */
    uint32_t interrupts;
    uint32_t left_out; /* for a profile: a bit for each pl_operation that steps skip */
    pl_status status;  /* the first failure */
} pl_worker;

/* Those that take a descriptor own it. */
bool pl_worker_open(pl_worker *w, const pl_command *command, int link_fd, pl_device_info *info);
bool pl_worker_check(pl_worker *w, const pl_command *command, uint32_t *passed); /* on a device of its own */
bool pl_worker_allocate(pl_worker *w, const pl_command *command);
bool pl_worker_load(pl_worker *w, int staging_fd);
bool pl_worker_start_serving(pl_worker *w, int steps_fd);
/* Runs steps until the coordinator interrupts and none is left. */
bool pl_worker_run_steps(pl_worker *w);
void pl_worker_close(pl_worker *w);

/* False if the memory stays pageable, which is slower but works; the user is told once. */
bool pl_worker_pin(pl_worker *w, void *host, size_t bytes, const char *what);
bool pl_worker_await(pl_worker *w, uint32_t fence); /* blocks this thread */

/* Asks the device for one step, from its upload to the download of its results. */
void pl_forward(pl_worker *w, const pl_batch *host_batch);
bool pl_forward_record(pl_worker *w); /* decode steps, where the back end can replay them */

/* profile.c, with no step in flight. It spoils the KV cache. */
bool pl_worker_profile(pl_worker *w, const pl_trial_step *step, double seconds[PL_OPERATIONS]);
