/* ranks.h: starts a group of workers, takes it to ready, and ends it. Only the main thread calls these.
 *     pl_ranks *r = pl_ranks_open(&config, &plan, st);   // spawned, connected and warm
 *     pl_ranks_free_bytes(r, free_bytes, st);            // on GPUs, to refit the plan
 *     pl_ranks_load(r, &plan, &weights, st);             // ready: see steps.h
 *     pl_ranks_close(r);
 * After any failure the group is of no further use, and every call gives the first cause. */
#pragma once

#include <stdatomic.h>

#include "common/wire/profile.h"
#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/cluster/hosts.h"
#include "coordinator/loader/inspect.h"
#include "coordinator/loader/staging.h"
#include "coordinator/ranks/steps.h"

/* Which kernels each rank holds to their references before it opens. */
typedef enum { PL_CHECK_NOTHING, PL_CHECK_IN_USE, PL_CHECK_EVERYTHING } pl_kernel_checks;

typedef struct {
    const char *worker_dir; /* NULL: beside this program */
    uint32_t startup_seconds, step_seconds;
    uint32_t stopped_seconds; /* how long a worker may be stopped; 0 leaves that to the other deadlines */
    /* Optional. Once another thread sets it, a start or a load fails as PL_CANCELLED within a second. */
    const atomic_bool *unwanted;
    pl_kernel_checks checks;
    uint32_t ordinals[PL_MAX_RANKS]; /* GPU: each rank's device, among all hosts'; ranks may share one */
    pl_placement placements[PL_MAX_RANKS]; /* of this host's ranks */
    pl_hosts *hosts;                       /* gathered; NULL for a node of one host */
    uint32_t first_gpus[PL_MAX_RANKS];     /* where each host's start among the ordinals */
} pl_ranks_config;

/* Asks a CUDA worker, which then exits, for infos[PL_MAX_RANKS]. Seeing no GPU is no failure. */
bool pl_ranks_list_gpus(const pl_ranks_config *config, pl_device_info *infos, uint32_t *count, pl_status *st);

pl_ranks *pl_ranks_open(const pl_ranks_config *config, const pl_plan *plan, pl_status *st);

uint32_t pl_ranks_checks_passed(const pl_ranks *r, uint32_t rank);

/* Whether the ranks can take `plan`: it has the shards and the size of step that they were opened with. */
bool pl_ranks_suit(const pl_ranks *r, const pl_plan *plan);

typedef struct {
    const pl_source *source;
    const pl_tensor_index *index;
    pl_staging staging;
} pl_weights;

/* Allocates each rank's block, and streams the weights into it. It stops at the first tensor with a value
 * that is not finite, or would not be in the plan's type. */
bool pl_ranks_load(pl_ranks *r, const pl_plan *plan, const pl_weights *weights, pl_status *st);
double pl_ranks_streaming_seconds(const pl_ranks *r);
uint64_t pl_ranks_weights_digest(const pl_ranks *r); /* of the bytes that were loaded, for a given staging */
bool pl_ranks_overflowed(const pl_ranks *r); /* whether that tensor's only flaw was values too large */

typedef struct {
    pl_flaws *flaws;   /* the caller's: one for each of the index's arrays, zeroed */
    pl_status verdict; /* what a load says of the first of them that is flawed */
    size_t bytes;
    double seconds;
    size_t host_bytes; /* PSS, summed over the processes */
    uint64_t digest;   /* of the bytes */
} pl_load_report;

/* The same for a plan that discards its weights, but it reads on past flaws. No step can follow. */
bool pl_ranks_verify(pl_ranks *r, const pl_weights *weights, pl_load_report *report, pl_status *st);

/* These three wait for steps in flight, and must not run beside an engine. The last two are for one host. */
bool pl_ranks_free_bytes(pl_ranks *r, size_t *free_bytes, pl_status *st);  /* [ranks]; SIZE_MAX on the CPU */
bool pl_ranks_ceilings(pl_ranks *r, pl_ceilings *ceilings, pl_status *st); /* summed */
/* The slowest rank's time in each kind of operation. The KV cache is spoilt. */
bool pl_ranks_profile(pl_ranks *r, pl_trial_step step, double seconds[PL_OPERATIONS], pl_status *st);

/* Leaves no process behind. False if a worker that was idle and well did not exit cleanly. NULL is fine. */
bool pl_ranks_close(pl_ranks *r);

/* For the plan: the host memory that `ranks` workers and their link hold throughout, apart from what the
 * layout carves; and the step ring, which comes once the staging ring has gone. */
size_t pl_ranks_host_bytes(const pl_settings *s, uint32_t ranks, uint32_t threads);
size_t pl_ranks_step_ring_bytes(const pl_settings *s);
