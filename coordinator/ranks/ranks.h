/* ranks.h: this host's share of a plan's ranks. It spawns a worker for each, gives them their commands and
 * the memory that they share, and ends them. The caller chooses the commands and their order.
 *
 *     pl_ranks *r = pl_ranks_create(&config, &plan, range, &hooks, st);
 *     pl_ranks_spawn(r, "lo", st);
 *     pl_ranks_send(r, &command, st);   // after PL_SERVE, steps.h applies
 *     pl_supervisor_await_replies(pl_ranks_supervisor(r), "taking its memory", st);
 *     pl_ranks_close(r, st);
 *
 * Only the main thread calls these. After a failure, only pl_ranks_close is of any use. */
#pragma once

#include "common/wire/profile.h"
#include "coordinator/machine/topology.h"
#include "coordinator/ranks/steps.h"
#include "coordinator/ranks/supervisor.h"

typedef struct {
    const char *worker_dir; /* NULL: beside this program */
    /* These four are explained in pl_supervisor_config. */
    uint32_t startup_seconds, step_seconds, stopped_seconds;
    const atomic_bool *cancelled;
    pl_boards *boards; /* borrowed, and kept from one start of the ranks to the next */
    /* Both arrays go by rank, and only this host's entries are read. */
    uint32_t ordinals[PL_MAX_RANKS]; /* CUDA's number for the rank's GPU, which ranks may share */
    pl_placement placements[PL_MAX_RANKS];
} pl_ranks_config;

/* How the caller takes part in waits and steps. It is zeroed if the caller has no need to. */
typedef struct {
    pl_watcher watcher;
    /* Optional. It gets the watcher's context, and each step just before this host's workers do. */
    void (*on_submit)(void *context, const pl_batch *batch);
    void (*on_submit_masks)(void *context, const pl_batch *batch); /* likewise, once it has its masks */
} pl_ranks_hooks;

/* The plan is borrowed until pl_ranks_close. Between commands the caller may change it, except for the shards
 * and the size of a step. From PL_SERVE on it must not change at all. */
pl_ranks *pl_ranks_create(const pl_ranks_config *config, const pl_plan *plan, pl_rank_range range,
                          const pl_ranks_hooks *hooks, pl_status *st);
/* `nccl_interfaces` becomes the workers' NCCL_SOCKET_IFNAME, unless the user has set that. */
bool pl_ranks_spawn(pl_ranks *r, const char *nccl_interfaces, pl_status *st);
pl_supervisor *pl_ranks_supervisor(const pl_ranks *r);

/* Sends the command to each rank, filled in with that rank's part of the plan, and does not wait. */
bool pl_ranks_send(pl_ranks *r, const pl_command *command, pl_status *st);
bool pl_ranks_are_serving(const pl_ranks *r);    /* whether PL_SERVE has been sent */
bool pl_ranks_are_owed_masks(const pl_ranks *r); /* for any step in flight */

/* Leaves no process behind. The workers are killed at once if `outcome` is a failure, or they have failed or
 * are busy. Otherwise it returns false if one does not exit cleanly. Accepts NULL. */
bool pl_ranks_close(pl_ranks *r, const pl_status *outcome);

/* Measurements, for ranks that are all on this host. They wait for the steps in flight, up to one that
 * is owed masks, and must not run beside an engine. */

bool pl_ranks_ceilings(pl_ranks *r, pl_ceilings *ceilings, pl_status *st); /* summed over the ranks */
/* Gives the slowest rank's time in each kind of operation. It overwrites the KV cache. */
bool pl_ranks_profile(pl_ranks *r, pl_profile_step step, double seconds[PL_OPERATIONS], pl_status *st);

/* Before there are any ranks */

/* Fills infos[PL_MAX_RANKS] by asking a CUDA worker, which then exits. Finding no GPU is not a failure. */
bool pl_ranks_list_gpus(const pl_ranks_config *config, pl_device_info *infos, uint32_t *count, pl_status *st);

/* The host memory that `ranks` workers and their supervision hold, apart from what the layout carves. */
size_t pl_ranks_host_bytes(const pl_settings *s, uint32_t ranks, uint32_t threads);
/* The step ring is counted apart, since it is made only after the staging ring has been freed. */
size_t pl_ranks_step_ring_bytes(const pl_settings *s);
